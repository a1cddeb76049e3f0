"""Loop over a loader that Fabric has set up. The reference is the sampler's own order."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from trainfix.repros.jobs.lightning import accelerator
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning.wrapped_sampler_epoch import TwoAnEpoch


class FromTen(TwoAnEpoch):
    def set_epoch(self, epoch: int) -> None:
        self.epoch = 10 + epoch


def set_up(package: str, loader: Any) -> Any:
    return (
        _fitting.fabric_of(package)
        .Fabric(accelerator=accelerator(), devices=1)
        .setup_dataloaders(loader)
    )


def own_start(package: str, rank: Rank) -> list[int]:
    loader = set_up(package, DataLoader(range(99), sampler=FromTen()))
    got = [int(sample) for sample in loader]
    for epoch in (1, 2):
        loader.sampler.set_epoch(epoch)
        got += [int(sample) for sample in loader]
    require(got == list(range(20, 26)), f"the samples are {got}")
    return got


def three_epochs(package: str, rank: Rank, first: int) -> list[int]:
    loader, got, want = set_up(package, _fitting.shuffled()), [], []
    for epoch in range(first, first + 3):
        if epoch != first + 1:  # in between, Fabric counts by itself
            loader.sampler.set_epoch(epoch)
        got += [int(sample) for batch in loader for sample in batch]
        want += _fitting.order_of(epoch)
    require(got == want, f"from epoch {first} the samples are {got}, for {want}")
    return got


def own_count(package: str, rank: Rank) -> list[int]:
    """It numbers its epochs from 1, and restores Fabric's count, which starts at 0."""
    loader = set_up(package, _fitting.shuffled())
    loader._num_iter_calls = 4
    loader.sampler.set_epoch(5)
    got = [int(sample) for batch in loader for sample in batch]
    require(got == _fitting.order_of(4), f"the samples are {got}")
    return got


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)
    repro.case("resumed at epoch 5")(partial(three_epochs, package, first=5))
    repro.case("from the start", healthy=True)(partial(three_epochs, package, first=0))
    repro.case("a sampler that adds a start of its own", healthy=True)(partial(own_start, package))
    repro.case("a script that sets Fabric's count", healthy=True)(partial(own_count, package))
    return repro
