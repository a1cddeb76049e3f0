"""One way to train under DeepSpeed. The reproducers and the grid are lists of these."""

from __future__ import annotations

from typing import NamedTuple

from trainfix.core.gate import Gate, release_of, releases

STEPS = 4
CLIP_NORM = 0.3  # below every gradient norm of these runs


class Setup(NamedTuple):
    """`_models` explains weights and output, `_optimizers` groups and scheduler, `_engine` loop."""

    stage: int = 2
    ranks: int = 2
    accumulation: int = 1
    precision: str = "fp32"  # or bf16 or fp16; bf16-fp32-sum and the like accumulate in float32
    offload: bool = False
    clipping: bool = False
    contiguous: bool = True
    overlap: bool = False
    bucket: int = 150  # elements; a layer has 64
    optimizer: str = "sgd"
    scheduler: str = "none"
    groups: str = "two"
    weights: str = "plain"
    output: str = "loss"
    loop: str = "engine"
    resume: bool = False
    overflow: bool = False  # fp16 overflows in the second step, which is therefore skipped

    @property
    def releases(self) -> Gate:
        """Those that have every feature that it uses, and do not crash on one for any model."""
        frozen = self.weights in ("frozen", "integer") or self.groups.startswith("frozen")
        uses_since = {
            "0.3.1": True,
            "0.4.4": self.stage > 0,  # ZeRO took only fp16, and from 0.4.0 is off for any model
            "0.5.1": self.scheduler == "factory",
            "0.5.8": self.loop == "manual",
            "0.6.1": self.stage > 0 and (frozen or (self.stage == 1 and self.offload)),
            "0.6.4": self.stage == 3,
            "0.6.7": self.weights == "integer",
            "0.7.0": self.loop == "trainer",
            "0.7.6": self.precision.startswith("bf16"),
            "0.7.7": self.precision.startswith("bf16") and self.stage > 0,
            "0.8.0": self.stage == 3 and frozen,
            "0.8.3": self.precision.endswith("sum") and self.stage > 0,
            "0.9.1": frozen and self.precision.startswith("bf16"),
            "0.10.1": self.precision.endswith("sum") and self.offload,
            "0.12.3": self.scheduler == "WarmupCosineLR"
            or (self.stage, self.weights) == (3, "integer"),
            "0.18.3": self.loop.startswith("tensor"),
        }
        first = max((one for one, used in uses_since.items() if used), key=release_of)
        able = releases("deepspeed", since=first)
        if self.stage == 2 and self.offload:
            able &= _all_but(since="0.10.1", fixed="0.10.2")
        if self.precision.startswith("bf16") and self._keeps_own_sums():
            able &= _all_but(since="0.14.1", fixed="0.14.4")
        if self.stage == 0 and self.precision.startswith("bf16") and self.resume:
            able &= _all_but(since="0.10.1", fixed="0.11.1")
        return able

    def _keeps_own_sums(self) -> bool:
        """In bf16 these take BF16_Optimizer, on the releases before 0.17.6."""
        return self.stage == 0 or (self.precision.endswith("sum") and not self.offload)

    def __str__(self) -> str:
        """The stage, and whatever differs from the defaults."""
        changed = [
            f"{field}={value}"
            for field, value in self._asdict().items()
            if field == "stage" or value != self._field_defaults[field]
        ]
        return " ".join(changed)


def _all_but(since: str, fixed: str) -> Gate:
    return releases("deepspeed", fixed=since) | releases("deepspeed", since=fixed)
