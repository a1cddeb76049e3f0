"""Start `CosineAnnealingLR` in mid-schedule on a fresh optimizer. The reference is the formula."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

EPOCHS = 10


def sgd() -> Any:
    return torch.optim.SGD([{"params": [torch.ones(1)], "initial_lr": 1.0}], lr=1.0)


def rates(rank: Rank, first: int) -> list[float]:
    optimizer, found = sgd(), []
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS, last_epoch=first - 1)
    for epoch in range(first, EPOCHS):
        got, want = optimizer.param_groups[0]["lr"], (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        require(math.isclose(got, want), f"the rate of epoch {epoch} is {got}, for {want}")
        found.append(got)
        optimizer.step()
        scheduler.step()
    return found


repro = Reproducer(sgd)  # the first optimizer imports the compiler
# Before 1.4 `last_epoch` names the epoch to come.
repro.case("from epoch 5", when=releases("torch", since="1.4"))(partial(rates, first=5))
repro.case("from the start", healthy=True)(partial(rates, first=0))
