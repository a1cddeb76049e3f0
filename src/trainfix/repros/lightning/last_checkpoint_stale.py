"""Save the best checkpoint and the last. The last must hold the run's final step."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.lightning import trainer_for
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting


def last_step(package: str, rank: Rank, mode: str, **options: Any) -> list[str]:
    lightning: Any = importlib.import_module(package)
    saver = lightning.callbacks.ModelCheckpoint(rank.scratch, None, "step", False, True, mode=mode)
    trainer = trainer_for(package, max_epochs=3, callbacks=saver, **options)
    trainer.fit(_fitting.recorder(package)(), _fitting.shuffled(), _fitting.shuffled())
    step = torch.load(rank.scratch / "last.ckpt")["global_step"]
    require(step == trainer.global_step, f"last.ckpt holds step {step} of {trainer.global_step}")
    return sorted(path.name for path in rank.scratch.glob("*.ckpt"))


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro, run = _fitting.reproducer(package), partial(last_step, package)
    repro.case("the first epoch is the best")(partial(run, mode="min"))
    repro.case("the first validation is the best")(partial(run, mode="min", val_check_interval=2))
    repro.case("each epoch is better", healthy=True)(partial(run, mode="max"))
    return repro
