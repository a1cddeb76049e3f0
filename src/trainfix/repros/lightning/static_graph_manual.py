"""Optimize by hand on two ranks with a static graph, against one process on both ranks' batches."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.lightning import on_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.lightning import _fitting

STEPS = 3


def sgd(model: torch.nn.Module) -> Any:
    return torch.optim.SGD(model.parameters(), lr=0.5)


def train(package: str, rank: Rank, manual: bool = True, accumulation: int = 1) -> str:
    lightning = importlib.import_module(package)
    base: Any = lightning.LightningModule

    class Model(base):
        def __init__(self) -> None:
            super().__init__()
            self.net, self.automatic_optimization = models.Net(), not manual
            self.seen: list[int] = []

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            if not manual:
                return self.net(batch_idx, rank.number)
            optimizer, is_last = self.optimizers(), (batch_idx + 1) % accumulation == 0
            with optimizer.toggle_model(sync_grad=is_last):
                self.manual_backward(self.net(batch_idx, rank.number) / accumulation)
            if is_last:
                optimizer.step()
                optimizer.zero_grad()
            return None

        def configure_optimizers(self) -> Any:
            return sgd(self)

    model, plain, options = Model(), models.Net(), on_ranks(package, rank)
    options["strategy"] = lightning.strategies.DDPStrategy(static_graph=True)
    _fitting.fit(package, model, range(STEPS * accumulation), max_epochs=1, **options)
    got, start = training.weights_of(model.net), training.weights_of(plain)
    want = training.train_plainly(
        plain, sgd(plain).step, training.numbered(STEPS, rank.world_size, accumulation)
    )
    training.require_same_update(got, want, start, training.TOLERANCES[torch.float32])
    return training.digest(got)


def take_turns(package: str, rank: Rank) -> str:
    """As a GAN does. The graph is not static, but one rank has nothing to reduce."""
    lightning = importlib.import_module(package)
    base: Any = lightning.LightningModule

    class Model(base):
        def __init__(self) -> None:
            super().__init__()
            self.parts = torch.nn.ParameterList([torch.ones(1), torch.ones(1)])
            self.automatic_optimization = False
            self.seen: list[int] = []

        def training_step(self, batch: Any, batch_idx: int) -> None:
            for part in self.parts:
                self.manual_backward(part.pow(3).sum())
                self.optimizers().step()
                self.optimizers().zero_grad()

        def configure_optimizers(self) -> Any:
            return sgd(self)

    model, options = Model(), on_ranks(package, rank)
    options["strategy"] = lightning.strategies.DDPStrategy(static_graph=True)
    _fitting.fit(package, model, range(STEPS), max_epochs=1, **options)
    return training.digest(model.state_dict())


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)
    repro.case("a step for each batch", ranks=2)(partial(train, package))
    # From 2.6 Lightning always reduces after the first backward, and fails in these two.
    before = releases(package.partition(".")[0], fixed="2.6")
    repro.case("accumulated", ranks=2, when=before)(partial(train, package, accumulation=2))
    repro.case("two parts on one rank", healthy=True, when=before)(partial(take_turns, package))
    repro.case("automatic optimization", ranks=2, healthy=True)(
        partial(train, package, manual=False)
    )
    return repro
