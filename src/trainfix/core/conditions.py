"""Which jobs meet a bug: in a few words, and as traits that `audit` and `check` can rule out."""

from __future__ import annotations

import enum
from typing import NamedTuple

from trainfix.core.gate import parse, release_of


class Trait(enum.Flag):
    """What a job's configuration, or a watched run, can show that it has or lacks."""

    ZERO0 = enum.auto()
    ZERO1 = enum.auto()
    ZERO2 = enum.auto()
    ZERO3 = enum.auto()
    FP32 = enum.auto()
    FP16 = enum.auto()
    BF16 = enum.auto()
    ACCUMULATION = enum.auto()
    FP32_SUM = enum.auto()
    OFFLOAD = enum.auto()
    OVERLAP = enum.auto()
    HPZ = enum.auto()
    MICS = enum.auto()
    WRITER = enum.auto()
    MUON = enum.auto()
    ONE_CYCLE = enum.auto()
    WARMUP = enum.auto()
    RANKS = enum.auto()
    SMOOTHING = enum.auto()
    # Only a run shows these.
    TRANSFORMERS = enum.auto()
    ACCELERATE = enum.auto()
    DDP = enum.auto()
    FSDP2 = enum.auto()
    EXPERTS = enum.auto()
    PIPELINE = enum.auto()
    CLIPPING = enum.auto()
    CHECKPOINTING = enum.auto()
    MIXED_PRECISION = enum.auto()
    OWN_LOSS = enum.auto()  # under Trainer
    UNUSED = enum.auto()  # some ranks give a weight no gradient
    HALF = FP16 | BF16
    ZERO12 = ZERO1 | ZERO2
    ZERO = ZERO1 | ZERO2 | ZERO3
    DEEPSPEED = ZERO0 | ZERO1 | ZERO2 | ZERO3


_TRAIT_WORDS = {
    Trait.DEEPSPEED: "DeepSpeed",
    Trait.ZERO0: "ZeRO-0",
    Trait.ZERO1: "ZeRO-1",
    Trait.ZERO2: "ZeRO-2",
    Trait.ZERO3: "ZeRO-3",
    Trait.FP32: "float32",
    Trait.FP16: "fp16",
    Trait.BF16: "bf16",
    Trait.ACCUMULATION: "accumulation",
    Trait.FP32_SUM: "float32 accumulation",
    Trait.OFFLOAD: "optimizer offload",
    Trait.OVERLAP: "overlap_comm",
    Trait.HPZ: "hpZ",
    Trait.MICS: "MiCS",
    Trait.WRITER: "checkpoint.writer",
    Trait.MUON: "Muon",
    Trait.ONE_CYCLE: "OneCycle",
    Trait.WARMUP: "a warm-up scheduler of DeepSpeed's",
    Trait.RANKS: "several ranks",
    Trait.SMOOTHING: "label smoothing",
}
COMMON, OCCASIONAL, RARE = range(3)  # a judgement of how many of a library's jobs have the set-up


class Conditions(NamedTuple):
    words: str
    rarity: int
    needs: tuple[Trait, ...]  # a job must have each; of traits joined by |, any one
    narrowed: tuple[tuple[str, str], ...] = ()  # releases that mended part of it, and what is left

    def since(self, release: str, words: str) -> Conditions:
        """From this release of the bug's library on, only these jobs meet it."""
        return self._replace(narrowed=(*self.narrowed, (release, words)))

    def on(self, version: str | None) -> Conditions:
        """As they are on one version of the bug's library, if that is known."""
        build = parse(version) if version and self.narrowed else None
        passed = [w for start, w in self.narrowed if build and build.release >= release_of(start)]
        return self._replace(words=passed[-1]) if passed else self

    def unmet(self, lacking: Trait) -> str:
        """A need that a job lacking these traits cannot meet, in words; "" if there is none."""
        for need in self.needs:
            if need in lacking:
                words = [text for trait, text in _TRAIT_WORDS.items() if trait in need]
                return words[0] if need is Trait.DEEPSPEED else " or ".join(words) or str(need)
        return ""


def common(words: str, *needs: Trait) -> Conditions:
    return Conditions(words, COMMON, needs)


def occasional(words: str, *needs: Trait) -> Conditions:
    return Conditions(words, OCCASIONAL, needs)


def rare(words: str, *needs: Trait) -> Conditions:
    return Conditions(words, RARE, needs)
