"""Take the first rank's share of two epochs, and compare with the sampler's own orders."""

from __future__ import annotations

import importlib
from typing import Any

from torch.utils.data import DataLoader

from trainfix.repros.accelerate.resume_epoch import ROWS, Shuffler, order
from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

COUNTS_EPOCHS = releases("accelerate", since="0.24")
# From 1.7 accelerate itself overwrites the script's epoch.
LEAVES_IT = releases("accelerate", since="0.24", fixed="1.7")
repro = Reproducer(lambda: importlib.import_module("accelerate.data_loader"))


def prepared(rank: Rank, sampler: Shuffler, ranks: int) -> Any:
    from accelerate import data_loader

    device = new_accelerator(rank).device
    plain = DataLoader(range(ROWS), sampler=sampler)
    return data_loader.prepare_data_loader(plain, device, ranks, 0, put_on_device=True)


def shares(rank: Rank, ranks: int) -> list[list[int]]:
    loader = prepared(rank, Shuffler(), ranks)
    got = [list(map(int, loader)) for _ in range(2)]
    require(got == [order(epoch)[::ranks] for epoch in range(2)], f"the epochs had {got}")
    return got


@repro.case("two ranks", when=COUNTS_EPOCHS)
def two_ranks(rank: Rank) -> None:
    shares(rank, 2)


@repro.case("one rank", healthy=True, when=COUNTS_EPOCHS)
def one_rank(rank: Rank) -> list[list[int]]:
    return shares(rank, 1)


@repro.case("the script tells its sampler of each epoch", healthy=True, when=LEAVES_IT)
def own_epochs(rank: Rank) -> list[list[int]]:
    got, runs = [], ([5, 6, 7], [0, 10, 20])
    for epochs in runs:
        sampler = Shuffler()
        loader = prepared(rank, sampler, 2)
        for epoch in epochs:
            sampler.set_epoch(epoch)
            got.append(list(map(int, loader)))
    want = [order(epoch)[::2] for epochs in runs for epoch in epochs]
    require(got == want, f"the epochs had {got}")
    return got
