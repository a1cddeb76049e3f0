"""Search for a rate, then take one step. It must be as long as the model's `lr` says."""

from __future__ import annotations

import importlib
import math
from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.lightning import _fitting


def one_step(package: str, rank: Rank, update_attr: bool) -> float:
    base: Any = _fitting.recorder(package)

    class Model(base):
        lr = 1e-7

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            return (self.weight - 1).pow(2) / 2

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), lr=self.lr)

    callbacks = importlib.import_module(package).callbacks
    finder = callbacks.LearningRateFinder(1e-3, num_training_steps=20, update_attr=update_attr)
    model, options = Model(), {"callbacks": finder, "default_root_dir": str(rank.scratch)}
    _fitting.fit(package, model, range(30), max_steps=1, **options)
    got = float(model.weight.item())
    require((model.lr != Model.lr) == update_attr, f"the model's rate is {model.lr}")
    require(math.isclose(got, model.lr, rel_tol=1e-5), f"the rate was {got}, for {model.lr}")
    return got


def own_rate(package: str, rank: Rank, kept: bool) -> list[float]:
    """The script keeps one optimizer with a warm-up, or else sets a rate after the search."""
    base: Any = _fitting.recorder(package)
    finder: Any = importlib.import_module(package).callbacks.LearningRateFinder

    class Model(base):
        lr, optimizer = 1e-7, None

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            return (self.weight - 1).pow(2) / 2

        def configure_optimizers(self) -> Any:
            torch.rand(())
            if not kept:
                return torch.optim.SGD(self.parameters(), lr=self.lr)
            self.optimizer = self.optimizer or torch.optim.SGD(self.parameters(), lr=0.5)
            return [self.optimizer], [torch.optim.lr_scheduler.LinearLR(self.optimizer, 0.5)]

    class Finder(finder):
        def lr_find(self, trainer: Any, pl_module: Any) -> None:
            super().lr_find(trainer, pl_module)
            if not kept:
                trainer.optimizers[0].param_groups[0]["lr"] = 0.25

    torch.manual_seed(0)
    model = Model()
    options: dict[str, Any] = {"callbacks": Finder(1e-3, num_training_steps=20), "max_steps": 1}
    _fitting.fit(package, model, range(30), default_root_dir=str(rank.scratch), **options)
    require(model.weight.item() == 0.25, f"the rate was {model.weight.item()}, for 0.25")
    return [model.weight.item(), torch.rand(()).item()]


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)
    repro.case("the rate is to be used")(partial(one_step, package, update_attr=True))
    repro.case("it is only reported", healthy=True)(partial(one_step, package, update_attr=False))
    repro.case("the script sets a rate", healthy=True)(partial(own_rate, package, kept=False))
    # From 2.5.4 Lightning builds the schedulers again itself.
    once = releases(package.partition(".")[0], fixed="2.5.4")
    repro.case("it keeps its optimizer", healthy=True, when=once)(
        partial(own_rate, package, kept=True)
    )
    return repro
