"""Models whose ranks run different layers, and what a guard must do about them."""

from __future__ import annotations

from typing import Callable, Sequence

import torch

from trainfix.core.errors import TrainfixError
from trainfix.repros.jobs import models
from trainfix.repros.kit.reproducer import require

Route = Sequence[int]
ONE, OTHER = (0, 1, 3), (0, 2, 3)


class Routed(models.Net):
    """All ranks take each route of `together` for a micro-step. Then rank 0 parts from the rest."""

    def __init__(self, together: Sequence[Route], first: Route, rest: Route) -> None:
        super().__init__()
        self.together, self.first, self.rest = together, first, rest

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        apart = self.rest if rank else self.first
        for number in self.together[micro_step] if micro_step < len(self.together) else apart:
            hidden = self.layers[number](hidden)
        return hidden


def is_refused(train: Callable[[], object], steps_taken: Callable[[], int], sound: int) -> bool:
    """A refusal must name layer 2, and come after only the `sound` steps."""
    try:
        train()
    except TrainfixError as error:
        require("layers.2.weight" in str(error), f"it does not name the layer: {error}")
        require(steps_taken() == sound, f"the optimizer took {steps_taken()} steps, not {sound}")
        return True
    return False
