"""Fit with one of torch's schedulers, which halves the rate for the second epoch."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning._programs import Library

pl = Library("pytorch_lightning")
repro = Reproducer(pl.prepare)


@repro.case("a scheduler of torch's")
def scheduled(rank: Rank) -> None:
    class Scheduled(pl.model()):  # type: ignore[misc]
        def configure_optimizers(self) -> Any:
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    weight = pl.weight(rank, Scheduled(), max_epochs=2)
    require(weight == 4.5, f"the weight is {weight}, for 4.5")


@repro.case("no scheduler", healthy=True)
def plain(rank: Rank) -> float:
    return pl.weight(rank)
