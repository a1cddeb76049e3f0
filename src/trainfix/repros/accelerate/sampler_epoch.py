"""Take the first rank's share of two epochs, and compare with the sampler's own orders."""

from __future__ import annotations

import importlib

from torch.utils.data import DataLoader

from trainfix.repros.accelerate.resume_epoch import ROWS, Shuffler, order
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers._trainer import stay_in_one_process

COUNTS_EPOCHS = releases("accelerate", since="0.24")
repro = Reproducer(lambda: importlib.import_module("accelerate.data_loader"))


def shares(ranks: int) -> list[list[int]]:
    from accelerate import Accelerator, data_loader

    stay_in_one_process()
    Accelerator(cpu=True)
    plain = DataLoader(range(ROWS), sampler=Shuffler())
    loader = data_loader.prepare_data_loader(plain, num_processes=ranks, process_index=0)
    got = [list(map(int, loader)) for _ in range(2)]
    require(got == [order(epoch)[::ranks] for epoch in range(2)], f"the epochs had {got}")
    return got


@repro.case("two ranks", when=COUNTS_EPOCHS)
def two_ranks(rank: Rank) -> None:
    shares(2)


@repro.case("one rank", healthy=True, when=COUNTS_EPOCHS)
def one_rank(rank: Rank) -> list[list[int]]:
    return shares(1)
