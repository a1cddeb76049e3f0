"""Resume with a metric that never improves. The rate must have been cut after every epoch."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting

EPOCHS = 3


def resumed(
    package: str, rank: Rank, saved: str, monitor: str = "flat", steps_it: bool = False
) -> float:
    base: Any = _fitting.recorder(package, rank.scratch)

    class Flat(base):
        def training_step(self, batch: Any, batch_idx: int) -> Any:
            self.log("last", 1.0)
            self.log("mean", 1.0, on_step=False, on_epoch=True)
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch: Any, batch_idx: int) -> None:
            self.log("flat", 1.0)

        def on_train_start(self) -> None:
            if steps_it and self.global_step:
                self.scheduler.step(1.0)

        def configure_optimizers(self) -> Any:
            optimizer = super().configure_optimizers()
            self.scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0)
            return [optimizer], [{"scheduler": self.scheduler, "monitor": monitor}]

    options = {"max_epochs": EPOCHS, "val_check_interval": 1.0}
    for resume in (None, rank.scratch / saved):
        model = Flat()
        _fitting.fit(package, model, _fitting.shuffled(), resume, **options)
        weight, want = model.weight.item(), _fitting.BATCHES * (1 + 1 + 0.5)
        require(weight == want, f"from {resume}: the rates add up to {weight}, for {want}")
    return float(weight)


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro, run = _fitting.reproducer(package), partial(resumed, package)
    repro.case("from an epoch's end")(partial(run, saved="epoch-2"))

    @repro.case("from its validation, with each kind of metric")
    def validated(rank: Rank) -> None:
        for monitor in ("flat", "last", "mean"):
            apart = rank._replace(scratch=rank.scratch / monitor)
            run(apart, f"validation-{2 * _fitting.BATCHES}", monitor)

    repro.case("the script steps it", healthy=True)(partial(run, saved="epoch-2", steps_it=True))
    return repro
