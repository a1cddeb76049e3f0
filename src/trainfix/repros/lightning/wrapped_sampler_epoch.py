"""Train on two ranks with a sampler that moves on each epoch. Its own rule is the reference."""

from __future__ import annotations

import random
from functools import partial
from typing import Any, Iterator

from torch.utils.data import DataLoader, Sampler, SubsetRandomSampler

from trainfix.repros.jobs.lightning import on_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.lightning import _fitting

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


class FromOne(TwoAnEpoch):
    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch + 1

    def __iter__(self) -> Iterator[int]:
        return iter([2 * max(self.epoch - 1, 0)] * 2)


class Rounds(Sampler):
    """It keeps its epoch under another name."""

    def __init__(self, start: int = 0) -> None:
        self.round = start

    def set_epoch(self, epoch: int) -> None:
        self.round = epoch

    def __len__(self) -> int:
        return 2

    def __iter__(self) -> Iterator[int]:
        return iter([2 * self.round, 2 * self.round + 1])


class Reseeded(Sampler):
    """It keeps no epoch at all, and notes each call."""

    def __init__(self) -> None:
        self.random = random.Random(0)
        self.calls: list[int] = []

    def set_epoch(self, epoch: int) -> None:
        self.random.seed(epoch)
        self.calls.append(epoch)

    def __len__(self) -> int:
        return 2

    def __iter__(self) -> Iterator[int]:
        return iter(self.random.sample(range(99), 2))


def under_fabric(package: str, rank: Rank, first: int | None) -> list[int]:
    """first: the epoch from which the script tells its sampler of each."""
    home = _fitting.fabric_of(package)
    cluster = home.plugins.environments.LightningEnvironment()
    options = {**on_ranks(package, rank), "plugins": cluster}
    fabric = home.Fabric(**options)
    fabric.launch()
    sampler = TwoAnEpoch()
    got: list[int] = []
    loader = fabric.setup_dataloaders(DataLoader(range(99), sampler=sampler))
    epochs = list(range(first or 0, (first or 0) + EPOCHS))
    for epoch in epochs:
        if first is not None:
            sampler.set_epoch(epoch)
        got += map(int, loader)
    require([row // 2 for row in got] == epochs, f"this rank trains on {got}")
    return got


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def train(rank: Rank, sampler: Any, **hooks: Any) -> list[int]:
        loader = DataLoader(range(99), sampler=sampler)
        model, options = _fitting.recorder(package)(), on_ranks(package, rank)
        vars(model).update({name: partial(hook, model) for name, hook in hooks.items()})
        return _fitting.fit(package, model, loader, max_epochs=EPOCHS, **options)

    def require_epochs(got: list[int], want: Any) -> list[int]:
        require([row // 2 for row in got] == list(want), f"this rank trains on {got}")
        return got

    @repro.case("a sampler with `set_epoch`", ranks=2)
    def moving(rank: Rank) -> None:
        for sampler in (TwoAnEpoch(), FromOne(), Rounds()):
            for _ in range(2):  # a second `fit` starts over
                require_epochs(train(rank, sampler), range(EPOCHS))

    @repro.case("a sampler without", ranks=2, healthy=True)
    def healthy(rank: Rank) -> list[int]:
        return train(rank, SubsetRandomSampler([3, 3]))

    repro.case("under Fabric", ranks=2)(partial(under_fabric, package, first=None))
    # From 2.6.1 Lightning itself overwrites the script's epoch.
    leaves_it = releases(package.partition(".")[0], fixed="2.6.1")
    repro.case("a resumed Fabric script sets the epoch", ranks=2, healthy=True, when=leaves_it)(
        partial(under_fabric, package, first=5)
    )

    @repro.case("a script for Trainer sets the epoch", ranks=2, healthy=True, when=leaves_it)
    def own_epochs(rank: Rank) -> list[int]:
        def moved_on(sampler: Any) -> list[int]:
            def tell(model: Any) -> None:
                sampler.set_epoch(6 + model.current_epoch)

            sampler.set_epoch(5)
            return train(rank, sampler, on_train_epoch_end=tell)

        got = require_epochs(moved_on(TwoAnEpoch()), [5, 6, 7])
        got += require_epochs(moved_on(Rounds()), [5, 6, 7])
        got += require_epochs(train(rank, Rounds(start=5)), [5, 5, 5])
        reseeded = Reseeded()
        got += moved_on(reseeded)
        require(reseeded.calls == [5, 6, 7, 8], f"the sampler was told of {reseeded.calls}")
        return got

    @repro.case("it makes a sampler for each epoch", ranks=2, healthy=True, when=leaves_it)
    def own_samplers(rank: Rank) -> list[int]:
        model, samplers = _fitting.recorder(package)(), []

        def train_dataloader() -> Any:
            samplers.append(Reseeded())
            samplers[-1].set_epoch(5 + model.current_epoch)
            return DataLoader(range(99), sampler=samplers[-1])

        model.train_dataloader = train_dataloader
        options = {"reload_dataloaders_every_n_epochs": 1, **on_ranks(package, rank)}
        got = _fitting.fit(package, model, None, max_epochs=EPOCHS, **options)
        calls = [sampler.calls for sampler in samplers]
        require(calls == [[5], [6], [7]], f"the samplers were told of {calls}")
        return got

    return repro
