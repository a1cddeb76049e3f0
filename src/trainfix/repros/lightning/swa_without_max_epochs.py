"""Each step adds 1 to the weight. It must end as the mean of its values at the epochs' starts."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCHES


def averaged(package: str, rank: Rank, has_batch_norm: bool = False, **limit: Any) -> float:
    callbacks: Any = importlib.import_module(package).callbacks
    swa = callbacks.StochasticWeightAveraging(1.0, 2, annealing_strategy="linear")
    model = _fitting.recorder(package)()
    model.norm = torch.nn.BatchNorm1d(1) if has_batch_norm else None
    _fitting.fit(package, model, _fitting.shuffled(), callbacks=swa, **limit)
    got, want = float(model.weight), (1 + 2 + 3) * BATCHES / 3
    require(got == want, f"the weight is {got}, for {want}")
    return got


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro, run = _fitting.reproducer(package), partial(averaged, package)
    repro.case("`max_steps`")(partial(run, max_steps=4 * BATCHES))
    repro.case("with batch norm")(partial(run, has_batch_norm=True, max_steps=4 * BATCHES))
    repro.case("`max_epochs`", healthy=True)(partial(run, max_epochs=4))
    return repro
