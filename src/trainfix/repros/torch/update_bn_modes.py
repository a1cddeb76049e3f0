"""Recompute BatchNorm's statistics. Every submodule must keep the mode that it had."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def recompute(rank: Rank, frozen: bool) -> str:
    model = torch.nn.Sequential(*(torch.nn.BatchNorm1d(training.WIDTH) for _ in range(2)))
    model[0].train(not frozen)
    torch.optim.swa_utils.update_bn(list(training.batch(0, 0)), model)
    mean = model[0].running_mean.clone()
    model(5 + training.batch(1, 0)[0])
    require(model[0].running_mean.equal(mean) == frozen, "a frozen BatchNorm went on learning")
    return training.digest(model.state_dict())


repro = Reproducer()
case = partial(repro.case, when=releases("torch", since="1.6"))
case("a frozen BatchNorm")(partial(recompute, frozen=True))
case("one mode throughout", healthy=True)(partial(recompute, frozen=False))
