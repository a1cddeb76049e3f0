"""Train on two ranks with a sampler that moves on each epoch. Its own rule is the reference."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Iterator

from torch.utils.data import DataLoader, Sampler, SubsetRandomSampler

from trainfix.repros._lightning import fitting
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

EPOCHS = 3


class TwoAnEpoch(Sampler):
    def __init__(self) -> None:
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return 2

    def __iter__(self) -> Iterator[int]:
        return iter([2 * self.epoch, 2 * self.epoch + 1])


def under_fabric(package: str, rank: Rank, first: int | None) -> list[int]:
    """first: the epoch from which the script tells its sampler of each."""
    home = "lightning_fabric" if package == "pytorch_lightning" else "lightning.fabric"
    cluster = importlib.import_module(f"{home}.plugins.environments").LightningEnvironment()
    options = {**fitting.on_ranks(package, rank), "plugins": cluster}
    fabric = importlib.import_module(home).Fabric(accelerator="cpu", **options)
    fabric.launch()
    sampler = TwoAnEpoch()
    got: list[int] = []
    loader = fabric.setup_dataloaders(DataLoader(range(99), sampler=sampler))
    epochs = list(range(first or 0, (first or 0) + EPOCHS))
    for epoch in epochs:
        if first is not None:
            sampler.set_epoch(epoch)
        got += map(int, loader)
    require([one // 2 for one in got] == epochs, f"this rank trains on {got}")
    return got


def declare(package: str) -> Reproducer:
    repro = fitting.reproducer(package)

    def train(rank: Rank, sampler: Sampler) -> list[int]:
        loader = DataLoader(range(2 * EPOCHS), sampler=sampler)
        model, options = fitting.recorder(package)(), fitting.on_ranks(package, rank)
        return fitting.fit(package, model, loader, max_epochs=EPOCHS, **options)

    @repro.case("a sampler with `set_epoch`", ranks=2)
    def moving(rank: Rank) -> None:
        got = train(rank, TwoAnEpoch())
        require([one // 2 for one in got] == list(range(EPOCHS)), f"this rank trains on {got}")

    @repro.case("a sampler without", ranks=2, healthy=True)
    def healthy(rank: Rank) -> list[int]:
        return train(rank, SubsetRandomSampler([3, 3]))

    repro.case("under Fabric", ranks=2)(partial(under_fabric, package, first=None))
    # From 2.6.1 Fabric itself overwrites the script's epoch.
    leaves_it = releases(package.partition(".")[0], fixed="2.6.1")
    repro.case("a resumed Fabric script sets the epoch", ranks=2, healthy=True, when=leaves_it)(
        partial(under_fabric, package, first=5)
    )
    return repro
