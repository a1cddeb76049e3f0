"""Search for a rate, then take one step. It must be as long as the model's `lr` says."""

from __future__ import annotations

import importlib
import math
from functools import partial
from typing import Any

import torch

from trainfix.repros._lightning import fitting
from trainfix.repros.kit.reproducer import Rank, Reproducer, require


def one_step(package: str, rank: Rank, update_attr: bool) -> float:
    base: Any = fitting.recorder(package)

    class Model(base):
        lr = 1e-7

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            return (self.weight - 1).pow(2) / 2

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), lr=self.lr)

    callbacks = importlib.import_module(package).callbacks
    finder = callbacks.LearningRateFinder(1e-3, num_training_steps=20, update_attr=update_attr)
    model, options = Model(), {"callbacks": finder, "default_root_dir": str(rank.scratch)}
    fitting.fit(package, model, range(30), max_steps=1, **options)
    got = float(model.weight.item())
    require((model.lr != Model.lr) == update_attr, f"the model's rate is {model.lr}")
    require(math.isclose(got, model.lr, rel_tol=1e-5), f"the rate was {got}, for {model.lr}")
    return got


def declare(package: str) -> Reproducer:
    repro = fitting.reproducer(package)
    repro.case("the rate is to be used")(partial(one_step, package, update_attr=True))
    repro.case("it is only reported", healthy=True)(partial(one_step, package, update_attr=False))
    return repro
