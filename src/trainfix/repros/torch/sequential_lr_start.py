"""Run `SequentialLR` from its first step. The reference is each schedule's formula."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch.optim import lr_scheduler

from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

STEPS = 6


def sgd(rate: Any = 1.0) -> Any:
    return torch.optim.SGD([torch.nn.Parameter(placed(torch.ones(1)))], lr=rate)


def follows(scheduler: Any, optimizer: Any, want: list[float]) -> list[float]:
    got = []
    for _ in want:
        got.append(float(optimizer.param_groups[0]["lr"]))
        optimizer.step()
        scheduler.step()
    require(all(map(partial(math.isclose, rel_tol=1e-5), got, want)), f"{got}, for {want}")
    return got


def warm_up_then_cosine(rank: Rank, warm_up: int, rate: Any = 1.0, **group: Any) -> list[float]:
    optimizer = sgd(rate)
    optimizer.param_groups[0].update(group)
    parts = [
        lr_scheduler.LinearLR(optimizer, start_factor=0.01, total_iters=warm_up),
        lr_scheduler.CosineAnnealingLR(optimizer, T_max=STEPS),
    ]
    want = [0.01 + 0.99 * step / warm_up for step in range(warm_up)]
    want += [(1 + math.cos(math.pi * step / STEPS)) / 2 for step in range(STEPS)]
    return follows(lr_scheduler.SequentialLR(optimizer, parts, [warm_up]), optimizer, want)


def two_levels(optimizer: Any) -> Any:
    parts = [lr_scheduler.ConstantLR(optimizer, factor, total_iters=9) for factor in (0.5, 0.2)]
    return lr_scheduler.SequentialLR(optimizer, parts, [2])


# The first optimizer imports the compiler. Only a case may use the GPU.
repro = Reproducer(lambda: torch.optim.SGD([torch.ones(1)], lr=1))
case = partial(repro.case, when=releases("torch", since="1.10"))
case("no warm-up steps")(partial(warm_up_then_cosine, warm_up=0))
case("three warm-up steps", healthy=True)(partial(warm_up_then_cosine, warm_up=3))


@case("a later scheduler with a first factor of its own")
def later_factor(rank: Rank) -> None:
    optimizer = sgd()
    follows(two_levels(optimizer), optimizer, [0.5, 0.5, 0.2, 0.2])


@repro.case("a tensor rate", when=releases("torch", since="2.4"))
def tensor_rate(rank: Rank) -> None:
    warm_up_then_cosine(rank, warm_up=3, rate=placed(torch.tensor(1.0)))
    warm_up_then_cosine(rank, warm_up=0, rate=placed(torch.tensor(1.0)), initial_lr=1.0)


@repro.case("a nested sequence", when=releases("torch", since="2.0"))
def nested(rank: Rank) -> None:
    optimizer = sgd()
    parts = [two_levels(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.5)]
    outer = lr_scheduler.SequentialLR(optimizer, parts, [4])
    follows(outer, optimizer, [0.5, 0.5, 0.2, 0.2, 1.0, 0.5])


@repro.case("a nested chain", when=releases("torch", since="2.6"))
def chained(rank: Rank) -> None:
    optimizer = sgd()
    links = [lr_scheduler.ConstantLR(optimizer, 0.5, 2), lr_scheduler.ExponentialLR(optimizer, 0.9)]
    parts = [lr_scheduler.ChainedScheduler(links), lr_scheduler.ExponentialLR(optimizer, 0.5)]
    outer = lr_scheduler.SequentialLR(optimizer, parts, [3])
    follows(outer, optimizer, [0.5, 0.45, 0.81, 1.0, 0.5])
