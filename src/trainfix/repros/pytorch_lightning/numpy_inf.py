"""Stop early, and keep the best checkpoint, on a metric that never improves."""

from __future__ import annotations

import numpy

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning._programs import Library, rows

pl = Library("pytorch_lightning")
repro = Reproducer(pl.prepare)


@repro.case("early stopping and a best checkpoint")
def monitored(rank: Rank) -> None:
    had_the_name, model = "Inf" in vars(numpy), pl.model()()
    best = pl("callbacks").ModelCheckpoint(monitor="row")
    callbacks = [best, pl("callbacks").EarlyStopping("row", patience=1)]
    trainer = pl.on_device(rank, "enable_checkpointing", max_epochs=5, callbacks=callbacks)
    trainer.fit(model, rows(), rows())
    require(model.weight.item() == 6, f"the weight is {model.weight.item()}, for two epochs' 6")
    require("epoch=0" in best.best_model_path, f"the best is {best.best_model_path}")
    require(("Inf" in vars(numpy)) == had_the_name, "NumPy was left with the name")


@repro.case("neither", healthy=True)
def plain(rank: Rank) -> float:
    return pl.weight(rank)
