"""Rebuild the scheduler with `last_epoch` at every epoch, against a run that never stopped."""

from __future__ import annotations

import math
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

EPOCHS = 16


def sgd() -> Any:
    return torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0)


def rates(growth: int, stop: int = -1) -> list[float]:
    build, optimizer, found = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts, sgd(), []
    scheduler = build(optimizer, 3, growth)
    for epoch in range(EPOCHS):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
        if epoch == stop:
            scheduler = build(optimizer, 3, growth, last_epoch=epoch)
    return found


repro = Reproducer(sgd)  # the first optimizer imports the compiler


# Before 1.4 `last_epoch` names the epoch to come.
@repro.case("cycles of one length, and growing ones", when=releases("torch", since="1.4"))
def rebuilt(rank: Rank) -> None:
    for growth in (1, 2):
        for stop in range(EPOCHS):
            got, want = rates(growth, stop), rates(growth)
            require(all(map(math.isclose, got, want)), f"after epoch {stop}: {got}, for {want}")


@repro.case("never rebuilt", healthy=True)
def healthy(rank: Rank) -> list[float]:
    return rates(growth=2)
