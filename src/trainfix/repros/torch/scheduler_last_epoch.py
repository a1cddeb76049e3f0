"""Rebuild schedulers with `last_epoch` at every epoch, against a run that never stopped."""

from __future__ import annotations

import copy
import math
from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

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


def sgd(as_rate: Any = float) -> Any:
    groups = [{"params": [placed(torch.ones(1))], "lr": as_rate(rate)} for rate in (1.0, 0.3)]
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


# The first optimizer imports the compiler. Only a case may use the GPU.
repro = Reproducer(lambda: torch.optim.SGD([torch.ones(1)], lr=1))
# Before, `last_epoch` named the epoch to go on with, and not the one before it.
case = partial(repro.case, when=releases("torch", since="1.4"))


@case("saved after the scheduler's step")
def saved_after(rank: Rank) -> None:
    for name in SCHEDULERS:
        if hasattr(torch.optim.lr_scheduler, name):
            require_same_rates(name, before_step=False)


@case("saved before it, so that the constructor's step is due", healthy=True)
def saved_before(rank: Rank) -> list[Any]:
    return [require_same_rates(name, True) for name in ("StepLR", "MultiStepLR", "LambdaLR")]


def divide(optimizer: Any, scheduler: Any, saved: Any) -> None:
    for group in optimizer.param_groups:
        group["lr"] /= 0.5


def reset(optimizer: Any, scheduler: Any, saved: Any) -> None:
    optimizer.load_state_dict(saved["optimizer"])


def step_back(optimizer: Any, scheduler: Any, saved: Any) -> None:
    scheduler.step(scheduler.last_epoch)


def load_the_scheduler(optimizer: Any, scheduler: Any, saved: Any) -> None:
    scheduler.load_state_dict(saved["scheduler"])


def nothing(optimizer: Any, scheduler: Any, saved: Any) -> None:
    pass


def require_halving(before: Any = nothing, after: Any = nothing, lower: int = 0) -> list[float]:
    """Resume after 3 epochs, and read the rates of the next from how far the weight moves."""
    build, optimizer = partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5), sgd()
    scheduler, got = build(optimizer), []
    for epoch in range(6):
        if epoch == 3:
            saved = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
            optimizer = sgd()
            optimizer.load_state_dict(saved["optimizer"])
            before(optimizer, None, saved)
            scheduler = build(optimizer, last_epoch=epoch - 1 - lower)
            after(optimizer, scheduler, saved)
        weight = optimizer.param_groups[0]["params"][0]
        weight.data.zero_()
        weight.grad = -torch.ones_like(weight)
        optimizer.step()
        scheduler.step()
        got.append(weight.item())
    require(got == [0.5**epoch for epoch in range(6)], f"the rates are {got}")
    return got


@case("the script makes up for the step itself", healthy=True)
def made_up_for(rank: Rank) -> list[Any]:
    return [
        *(require_halving(before=divide, lower=lower) for lower in (0, 1)),
        *(require_halving(after=divide, lower=lower) for lower in (0, 1)),
        *(require_halving(after=cure) for cure in (reset, step_back)),
    ]


@case("the script starts again from its first rate, on the first milestone", healthy=True)
def first_rate_again(rank: Rank) -> float:
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0)
    group = optimizer.param_groups[0]
    group["initial_lr"], group["lr"] = 1.0, 0.5
    torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5, last_epoch=1)
    group["lr"] = optimizer.defaults["lr"]
    optimizer.step()
    require(group["lr"] == 1, f"the rate is {group['lr']}")
    return float(group["lr"])


@case("a rate that is a tensor, as a captured step needs", when=releases("torch", since="2.4"))
def tensor_rate(rank: Rank) -> None:
    optimizer = sgd(lambda rate: placed(torch.tensor(rate / 4)))
    for group in optimizer.param_groups:
        group["initial_lr"] = group["lr"] * 4
    torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5, last_epoch=1)
    optimizer.step()
    rate = float(optimizer.param_groups[0]["lr"])
    require(rate == 0.25, f"the rate is {rate}")


@case("the script tries to, in vain")
def in_vain(rank: Rank) -> None:
    require_halving(lower=1)
    require_halving(after=load_the_scheduler)


@case("two schedulers on one optimizer")
def chained(rank: Rank) -> None:
    schedulers, optimizer = torch.optim.lr_scheduler, sgd()
    for group in optimizer.param_groups:
        group["initial_lr"], group["lr"] = group["lr"], group["lr"] * 0.9**2 * 0.5
    schedulers.ExponentialLR(optimizer, 0.9, last_epoch=1)
    schedulers.StepLR(optimizer, 2, 0.5, last_epoch=1)
    optimizer.step()
    rate = optimizer.param_groups[0]["lr"]
    require(math.isclose(rate, 0.9**2 * 0.5), f"the rate is {rate}")
