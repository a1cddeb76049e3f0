"""Recompute BatchNorm's statistics. Every submodule must keep the mode that it had."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def update_bn(model: torch.nn.Module) -> None:
    torch.optim.swa_utils.update_bn(list(placed(models.batch(0, 0))), placed(model))


def recompute(rank: Rank, frozen: bool) -> str:
    model = torch.nn.Sequential(*(torch.nn.BatchNorm1d(models.WIDTH) for _ in range(2)))
    model[0].train(not frozen)
    update_bn(model)
    mean = model[0].running_mean.clone()
    model(5 + placed(models.batch(1, 0)[0]))
    require(model[0].running_mean.equal(mean) == frozen, "a frozen BatchNorm went on learning")
    return training.digest(model.state_dict())


def shared(rank: Rank) -> None:
    dropout = torch.nn.Dropout()
    frozen = torch.nn.Sequential(dropout, torch.nn.BatchNorm1d(models.WIDTH)).eval()
    model = torch.nn.Sequential(dropout.train(), frozen)
    update_bn(model)
    require(dropout.training and not frozen[1].training, "a submodule is in the other mode")


def own_rule(rank: Rank) -> bool:
    class Backbone(torch.nn.Sequential):
        def train(self, mode: bool = True) -> Backbone:
            super().train(mode)
            self[0].eval()
            return self

    model = Backbone(torch.nn.BatchNorm1d(models.WIDTH))
    update_bn(model)
    require(not model[0].training, "a layer that the model's own `train` froze is training")
    return bool(model.training)


repro = Reproducer()
case = partial(repro.case, when=releases("torch", since="1.6"))
case("a frozen BatchNorm")(partial(recompute, frozen=True))
case("a layer that a frozen block shares")(shared)
case("one mode throughout", healthy=True)(partial(recompute, frozen=False))
case("a `train` method that freezes a layer", healthy=True)(own_rule)
