"""Rebuild schedulers with `last_epoch` at every epoch, against a run that never stopped."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require

EPOCHS = 7
SCHEDULERS: dict[str, dict[str, Any]] = {
    "StepLR": {"step_size": 2, "gamma": 0.5},
    "MultiStepLR": {"milestones": [2, 5], "gamma": 0.5},
    "ExponentialLR": {"gamma": 0.9},
    "CosineAnnealingLR": {"T_max": 9},
    "ConstantLR": {"factor": 0.25, "total_iters": 3},
    "LinearLR": {"start_factor": 0.25, "total_iters": 4},
    "PolynomialLR": {"total_iters": 9, "power": 2},
    "MultiplicativeLR": {"lr_lambda": lambda epoch: 0.8},
    "LambdaLR": {"lr_lambda": lambda epoch: 1 / (1 + epoch)},
}


def sgd() -> Any:
    groups = [{"params": [torch.nn.Parameter(torch.ones(1))], "lr": rate} for rate in (1.0, 0.3)]
    return torch.optim.SGD(groups, lr=1.0)


def rates(name: str, stop: int = -1, before_step: bool = False) -> list[float]:
    build, optimizer, found = getattr(torch.optim.lr_scheduler, name), sgd(), []
    scheduler = build(optimizer, **SCHEDULERS[name])
    for epoch in range(EPOCHS):
        found += [group["lr"] for group in optimizer.param_groups]
        optimizer.step()
        if not (epoch == stop and before_step):
            scheduler.step()
        if epoch == stop:
            saved, optimizer = copy.deepcopy(optimizer.state_dict()), sgd()
            optimizer.load_state_dict(saved)
            scheduler = build(optimizer, last_epoch=epoch, **SCHEDULERS[name])
    return found


def require_same_rates(name: str, before_step: bool) -> list[list[float]]:
    want, runs = rates(name), [rates(name, stop, before_step) for stop in range(EPOCHS)]
    for stop, got in enumerate(runs):
        same = all(map(math.isclose, got, want))
        require(same, f"{name} rebuilt after epoch {stop} gives {got[::2]}, for {want[::2]}")
    return runs


repro = Reproducer(sgd)  # the first optimizer imports the compiler


@repro.case("saved after the scheduler's step")
def saved_after(rank: Rank) -> None:
    for name in SCHEDULERS:
        if hasattr(torch.optim.lr_scheduler, name):
            require_same_rates(name, before_step=False)


@repro.case("saved before it, so that the constructor's step is due", healthy=True)
def saved_before(rank: Rank) -> list[Any]:
    return [require_same_rates(name, True) for name in ("StepLR", "MultiStepLR", "LambdaLR")]
