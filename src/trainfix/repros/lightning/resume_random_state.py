"""Resume a run that draws random numbers, against the rest of the run that saved."""

from __future__ import annotations

import importlib
import random
from pathlib import Path
from typing import Any, Callable

import numpy
import torch
from torch.utils.data import DataLoader

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCH_SIZE, BATCHES, SAMPLES, fit


def drawing(package: str, folder: Path | None = None) -> Any:
    """A model class that notes each batch with a draw from each generator."""
    base: Any = _fitting.recorder(package, folder)

    class Drawing(base):
        def training_step(self, batch: Any, batch_idx: int) -> Any:
            draws = [
                torch.rand(1 + self.global_rank, device=place).tolist()
                for place in ("cpu", self.device)
            ]
            self.seen.append([batch.tolist(), draws, numpy.random.rand(), random.random()])
            return -self.weight

    return Drawing


def seeded_fit(package: str, model: Any, *args: Any, seed: int = 1, **options: Any) -> list[Any]:
    importlib.import_module(package).seed_everything(seed)
    return fit(package, model, *args, **{"max_epochs": 3, **options})


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def same_rest(rank: Rank, loader: Callable[[], Any], *saved: str, **options: Any) -> None:
        unbroken = seeded_fit(package, drawing(package, rank.scratch)(), loader(), **options)
        for name in saved:
            got = seeded_fit(package, drawing(package)(), loader(), rank.scratch / name, **options)
            require(got == unbroken[BATCHES:], f"from {name}: {got}, for {unbroken[BATCHES:]}")

    @repro.case("`shuffle=True`, after an epoch and after its validation")
    def shuffling(rank: Rank) -> None:
        def loader() -> Any:
            return DataLoader(range(SAMPLES), BATCH_SIZE, shuffle=True)

        same_rest(rank, loader, "epoch-1", f"validation-{BATCHES}", val_check_interval=1.0)

    @repro.case("a loader with a generator of its own")
    def own_generator(rank: Rank) -> None:
        def loader() -> Any:
            generator = torch.Generator().manual_seed(0)
            return DataLoader(range(SAMPLES), BATCH_SIZE, shuffle=True, generator=generator)

        same_rest(rank, loader, "epoch-1")

    @repro.case("no resume, and one with another seed", healthy=True)
    def another_seed(rank: Rank) -> list[Any]:
        first = seeded_fit(package, drawing(package, rank.scratch)(), _fitting.shuffled())
        saved = rank.scratch / "epoch-1"
        return first + seeded_fit(package, drawing(package)(), _fitting.shuffled(), saved, seed=2)

    return repro
