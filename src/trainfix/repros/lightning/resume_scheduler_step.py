"""Resume with schedulers that step once an epoch. Each must have taken one step an epoch."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCHES, fit, shuffled

EPOCHS = 3


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def steps_taken(rank: Rank, plateau: bool, saved: str, **options: Any) -> int:
        folder = rank.scratch / f"{plateau}-{saved}"
        base: Any = _fitting.recorder(package, folder)

        class Scheduled(base):
            def training_step(self, batch: Any, batch_idx: int) -> Any:
                self.log("flat", 1.0)
                return super().training_step(batch, batch_idx)

            def on_train_epoch_start(self) -> None:
                self.save_as(f"start-{self.current_epoch}")

            def on_train_batch_start(self, *_: Any) -> None:
                self.save_as(f"before-{self.global_step + 1}")

            def configure_optimizers(self) -> Any:
                optimizer, schedulers = super().configure_optimizers(), torch.optim.lr_scheduler
                build = schedulers.ReduceLROnPlateau if plateau else schedulers.ExponentialLR
                self.scheduler = build(optimizer) if plateau else build(optimizer, 0.5)
                return [optimizer], [{"scheduler": self.scheduler, "monitor": "flat"}]

        for resume in (None, folder / saved):
            model = Scheduled()
            fit(package, model, shuffled(), resume, max_epochs=EPOCHS, **options)
            steps = int(model.scheduler.last_epoch)
            require(steps == EPOCHS, f"from {resume}: {steps} steps in {EPOCHS} epochs")
        return steps

    @repro.case("from inside an epoch")
    def inside(rank: Rank) -> None:
        for plateau in (False, True):
            steps_taken(rank, plateau, f"step-{BATCHES + 2}")

    @repro.case("from the last batch of an epoch")
    def last_batch(rank: Rank) -> None:
        steps_taken(rank, False, f"step-{BATCHES}")

    @repro.case("from the validation that ends an epoch")
    def validated(rank: Rank) -> None:
        steps_taken(rank, False, f"validation-{BATCHES}", val_check_interval=1.0)

    @repro.case("from the end of an epoch", healthy=True)
    def healthy(rank: Rank) -> int:
        return steps_taken(rank, False, "epoch-1")

    # From 2.5 Lightning skips such an epoch's step along with its batches.
    counts_it = releases(package.partition(".")[0], fixed="2.5")

    @repro.case("from before an epoch, and before its last batch", healthy=True, when=counts_it)
    def before_the_step(rank: Rank) -> list[int]:
        saved = ("start-1", f"before-{2 * BATCHES}")
        return [steps_taken(rank, False, name, val_check_interval=1) for name in saved]

    return repro
