"""Train on two ranks with a sampler that moves on each epoch. Its own rule is the reference."""

from __future__ import annotations

from typing import Iterator

from torch.utils.data import DataLoader, Sampler, SubsetRandomSampler

from trainfix.repros._lightning import fitting
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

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

    return repro
