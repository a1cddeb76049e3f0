"""Fit in two stages with one Trainer. Together they must make up every epoch."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting


def two_stages(package: str, rank: Rank, stops_early: bool) -> list[int]:
    model = _fitting.recorder(package)()
    model.on_train_epoch_end = lambda: setattr(model.trainer, "should_stop", stops_early)
    _fitting.fit(package, model, _fitting.shuffled(), max_epochs=2 if stops_early else 1)
    model.trainer.fit_loop.max_epochs = 2
    model.trainer.fit(model, _fitting.shuffled())
    require(len(model.seen) == 2 * _fitting.SAMPLES, f"it trained on {len(model.seen)} samples")
    return list(model.seen)


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)
    repro.case("the first stops early")(partial(two_stages, package, stops_early=True))
    repro.case("it runs to its end", healthy=True)(partial(two_stages, package, stops_early=False))
    return repro
