"""The ways in which the grid sets Trainer up."""

from __future__ import annotations

from typing import NamedTuple

from tools.grid.pairwise import Choices, Row
from trainfix.core.gate import releases

EPOCHS = 2
# 4.46 gives them a count for some models only.
GIVES_A_COUNT = releases("transformers", since="4.47.1")
HAS_LOSS_FUNC = releases("transformers", since="4.46")
HAS_COUNT = releases("transformers", since="4.46")


class Setup(NamedTuple):
    head: str = "llama"
    loss: str = "model"
    rows: str = "even"
    batch: int = 1
    accumulation: int = 1
    last_window: str = "whole"
    ranks: int = 1
    checkpointing: bool = False
    lora: bool = False
    sampler: str = "in-order"
    zero: int = 0  # the stage, or no DeepSpeed
    resume: bool = False

    @property
    def batches(self) -> int:
        """Of one rank in one epoch."""
        return 2 * self.accumulation + (self.last_window == "short")

    @property
    def saved_step(self) -> int:
        """The first of the second epoch."""
        return -(-self.batches // self.accumulation) + 1


CHOICES: Choices = {
    "head": ("llama", "gpt2", "t5", "classifier", "llava"),
    "loss": ("model", "smoothed", "old-method", "mean-method", "mean-func", "count-func"),
    "rows": ("even", "uneven", "unmasked"),  # the last are uneven, with a label at every token
    "batch": (1, 2),
    "accumulation": (1, 3),
    "last_window": ("whole", "short"),
    "ranks": (1, 2),
    "checkpointing": (False, True),
    "lora": (False, True),
    "sampler": ("in-order", "random", "by-length"),
    "zero": (0, 2, 3),
    "resume": (False, True),
}
# The commonest jobs, which the pairs alone would seldom give.
COMMON = [
    Setup(head, rows=rows, batch=2, accumulation=3, sampler="random")
    for head in CHOICES["head"]
    for rows in ("even", "uneven")
]
_NEEDS = {"mean-method": HAS_COUNT, "mean-func": HAS_LOSS_FUNC, "count-func": GIVES_A_COUNT}
_LOSSES = {
    loss for loss in CHOICES["loss"] if loss not in _NEEDS or _NEEDS[loss].covers_installed()
}


def allowed(row: Row) -> bool:
    is_idle_tail = row.get("last_window") == "short" and row.get("accumulation") == 1
    return row.get("loss", "model") in _LOSSES and not is_idle_tail
