"""Which set-up meets each bug: `SETUPS` in each `patches/<library>/_setups.py`."""

from __future__ import annotations

import enum
import functools
import importlib
from typing import Mapping, NamedTuple

from trainfix.core import locate
from trainfix.core.declaration import Patch
from trainfix.core.faults import Fault
from trainfix.core.libraries import known_libraries


class Trait(enum.Flag):
    """What a job's configuration can show that it has, or lacks."""

    ZERO0 = enum.auto()
    ZERO1 = enum.auto()
    ZERO2 = enum.auto()
    ZERO3 = enum.auto()
    FP32 = enum.auto()
    FP16 = enum.auto()
    BF16 = enum.auto()
    ACCUMULATION = enum.auto()
    FP32_SUMS = enum.auto()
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
    Trait.FP32_SUMS: "float32 accumulation",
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


class Setup(NamedTuple):
    words: str
    rarity: int
    needs: tuple[Trait, ...]  # a job must have each; of traits joined by |, any one

    def unmet(self, lacking: Trait) -> str:
        """A need that a job lacking these traits cannot meet, in words; "" if there is none."""
        for need in self.needs:
            if need in lacking:
                words = [text for trait, text in _TRAIT_WORDS.items() if trait in need]
                return words[0] if need is Trait.DEEPSPEED else " or ".join(words)
        return ""


def common(words: str, *needs: Trait) -> Setup:
    return Setup(words, COMMON, needs)


def occasional(words: str, *needs: Trait) -> Setup:
    return Setup(words, OCCASIONAL, needs)


def rare(words: str, *needs: Trait) -> Setup:
    return Setup(words, RARE, needs)


def setup_of(bug: Patch | Fault) -> Setup:
    """A bug with no entry, such as a plugin's, goes by its summary and is never ruled out."""
    advice = f". {bug.advice}" if isinstance(bug, Fault) and bug.advice else ""
    return known_setups().get(bug.id) or occasional(bug.summary + advice)


@functools.lru_cache(maxsize=None)
def known_setups() -> Mapping[str, Setup]:
    found = {}
    for library in known_libraries():
        file = f"trainfix.patches.{library}._setups"
        if locate.spec(file):
            for bug, setup in importlib.import_module(file).SETUPS.items():
                found[f"{library}-{bug}".lower().replace("_", "-")] = setup
    return found
