"""Fit in two stages with one Trainer. Together they must make up every epoch."""

from __future__ import annotations

from functools import partial

from trainfix.repros._lightning import fitting
from trainfix.repros.kit.reproducer import Rank, Reproducer, require


def two_stages(package: str, rank: Rank, stops_early: bool) -> list[int]:
    model = fitting.recorder(package)()
    model.on_train_epoch_end = lambda: setattr(model.trainer, "should_stop", stops_early)
    fitting.fit(package, model, fitting.shuffled(), max_epochs=2 if stops_early else 1)
    model.trainer.fit_loop.max_epochs = 2
    model.trainer.fit(model, fitting.shuffled())
    require(len(model.seen) == 2 * fitting.SAMPLES, f"it trained on {len(model.seen)} samples")
    return list(model.seen)


def declare(package: str) -> Reproducer:
    repro = fitting.reproducer(package)
    repro.case("the first stops early")(partial(two_stages, package, stops_early=True))
    repro.case("it runs to its end", healthy=True)(partial(two_stages, package, stops_early=False))
    return repro
