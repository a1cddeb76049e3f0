"""Skip into an epoch as Trainer does, and compare with the rest of that epoch's order."""

from __future__ import annotations

import importlib
import random
from typing import Any, Iterator

from torch.utils.data import DataLoader, IterableDataset

from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

ROWS, BATCH_SIZE, SKIPPED = 16, 2, 3
CAN_SKIP = releases("accelerate", since="0.16")
repro = Reproducer(lambda: importlib.import_module("accelerate.data_loader"))


def order(epoch: int) -> list[int]:
    return random.Random(epoch).sample(range(ROWS), ROWS)


class Shuffler:
    epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        return iter(order(self.epoch))

    def __len__(self) -> int:
        return ROWS


class Stream(Shuffler, IterableDataset):
    pass


def resume(rank: Rank, source: Shuffler, epoch: int, **options: Any) -> list[int]:
    from accelerate import data_loader

    device = new_accelerator(rank).device
    if isinstance(source, Stream):
        plain = DataLoader(source, BATCH_SIZE)
    else:
        plain = DataLoader(range(ROWS), BATCH_SIZE, sampler=source)
    loader = data_loader.prepare_data_loader(plain, device, put_on_device=True, **options)
    getattr(loader, "set_epoch", source.set_epoch)(epoch)
    got = [int(row) for batch in data_loader.skip_first_batches(loader, SKIPPED) for row in batch]
    require(got == order(epoch)[SKIPPED * BATCH_SIZE :], f"epoch {epoch} went on with {got}")
    return got


@repro.case("a sampler", when=CAN_SKIP)
def sampler(rank: Rank) -> None:
    resume(rank, Shuffler(), 2)


@repro.case("a stream", when=CAN_SKIP)
def stream(rank: Rank) -> None:
    resume(rank, Stream(), 2, dispatch_batches=False)


@repro.case("a stream that one rank hands out", when=releases("accelerate", since="0.23"))
def dispatched(rank: Rank) -> None:
    resume(rank, Stream(), 2, dispatch_batches=True)


@repro.case("inside the first epoch", healthy=True, when=CAN_SKIP)
def first_epoch(rank: Rank) -> list[int]:
    return resume(rank, Shuffler(), 0)


@repro.case("back into the first epoch, after it has ended", healthy=True, when=CAN_SKIP)
def rolled_back(rank: Rank) -> list[int]:
    from accelerate import data_loader

    loader = new_accelerator(rank).prepare(DataLoader(range(ROWS), sampler=Shuffler()))
    first = list(map(int, loader))
    got = list(map(int, data_loader.skip_first_batches(loader, SKIPPED)))
    require(got == first[SKIPPED:], f"the epoch had {first}, and went on with {got}")
    return got
