"""One way to train under DeepSpeed. The reproducers and the grid are lists of these."""

from __future__ import annotations

from typing import NamedTuple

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
    startup_step: bool = False  # do not avoid this known fault: see `_support.avoids_startup_step`

    def __str__(self) -> str:
        """The stage, and whatever differs from the defaults."""
        changed = [
            f"{field}={value}"
            for field, value in self._asdict().items()
            if field == "stage" or value != self._field_defaults[field]
        ]
        return " ".join(changed)
