"""The ways in which the grid sets Lightning up."""

from __future__ import annotations

from typing import NamedTuple

from tools.grid.pairwise import Choices

EPOCHS, BATCH = 3, 2


class Setup(NamedTuple):
    accumulation: int = 1
    last_window: str = "whole"
    validation: str = "none"
    precision: str = "32-true"
    workers: int = 0
    ranks: int = 1
    order: str = "fixed"  # "sampler" shuffles by epoch, and "global" with torch's own generator
    scheduler: str = "none"
    clipping: bool = False
    resume: str = "no"

    @property
    def batches(self) -> int:
        """Of one rank in one epoch."""
        return 4 * self.accumulation + (self.last_window == "short")

    @property
    def rows(self) -> int:
        return self.batches * BATCH * self.ranks


CHOICES: Choices = {
    "accumulation": (1, 2),
    "last_window": ("whole", "short"),
    "validation": ("none", "epoch", "mid-epoch"),
    "precision": ("32-true", "64-true", "bf16-mixed"),
    "workers": (0, 2),
    "ranks": (1, 2),
    "order": ("fixed", "sampler", "global"),
    "scheduler": ("none", "step", "epoch", "plateau"),
    "clipping": (False, True),
    "resume": ("no", "epoch", "step"),
}
