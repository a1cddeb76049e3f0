"""Load a checkpoint with everyday hyperparameters. The reference is what was saved."""

from __future__ import annotations

import argparse
import datetime
import inspect
import pathlib
import pickle
import types
from typing import Any, Callable

import numpy
import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCHES, fit, recorder, shuffled

SETTINGS = [
    pathlib.Path("data"),
    argparse.Namespace(depth=2, layers=range(3)),
    types.SimpleNamespace(day=datetime.date(2020, 1, 2), patience=datetime.timedelta(hours=1)),
    numpy.arange(3.0),
    numpy.array(["cat", "dog"]),
    numpy.float32(0.5),
    numpy.int64(3),
]


def is_refused(load: Callable[[], object]) -> bool:
    try:
        load()
    except pickle.UnpicklingError:
        return True
    return False


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def resume(rank: Rank, settings: object) -> float:
        fit(package, recorder(package, rank.scratch)(settings), shuffled(), max_epochs=1)
        model, saved = recorder(package)(settings), rank.scratch / "epoch-1"
        fit(package, model, shuffled(), saved, max_epochs=2)
        require(len(model.seen) == _fitting.SAMPLES, "the run started over")
        require(model.weight.item() == 2 * BATCHES, f"the weight is {model.weight.item()}")
        loaded = type(model).load_from_checkpoint(saved).hparams.settings
        require(repr(loaded) == repr(settings), f"the hyperparameters are {loaded}")
        return float(model.weight.item())

    @repro.case("paths, namespaces and NumPy's values", when=releases("torch", since="2.6"))
    def everyday(rank: Rank) -> None:
        resume(rank, SETTINGS)
        own_load = is_refused(lambda: torch.load(rank.scratch / "epoch-1"))
        require(own_load, "the script's own `torch.load` allows them too")
        load = recorder(package).load_from_checkpoint
        if "weights_only" in inspect.signature(load).parameters:
            strict = is_refused(lambda: load(rank.scratch / "epoch-1", weights_only=True))
            require(strict, "an explicit `weights_only=True` allows them too")

    @repro.case("plain numbers, and a class that is not plain data", healthy=True)
    def healthy(rank: Rank) -> list[Any]:
        other = rank.scratch / "other"
        fit(package, recorder(package, other)(torch.nn.ReLU()), shuffled(), max_epochs=1)
        refused = is_refused(lambda: recorder(package).load_from_checkpoint(other / "epoch-1"))
        return [refused, resume(rank, {"depth": 2})]

    return repro
