"""Loop over a loader that Fabric has set up. The reference is the sampler's own order."""

from __future__ import annotations

import importlib
from functools import partial

from trainfix.repros._lightning import fitting
from trainfix.repros.kit.reproducer import Rank, Reproducer, require


def three_epochs(package: str, rank: Rank, first: int) -> list[int]:
    home = "lightning_fabric" if package == "pytorch_lightning" else "lightning.fabric"
    fabric = importlib.import_module(home).Fabric(accelerator="cpu")
    loader, got, want = fabric.setup_dataloaders(fitting.shuffled()), [], []
    for epoch in range(first, first + 3):
        if epoch != first + 1:  # in between, Fabric counts by itself
            loader.sampler.set_epoch(epoch)
        got += [int(sample) for batch in loader for sample in batch]
        want += fitting.order_of(epoch)
    require(got == want, f"from epoch {first} the samples are {got}, for {want}")
    return got


def declare(package: str) -> Reproducer:
    repro = fitting.reproducer(package)
    repro.case("resumed at epoch 5")(partial(three_epochs, package, first=5))
    repro.case("from the start", healthy=True)(partial(three_epochs, package, first=0))
    return repro
