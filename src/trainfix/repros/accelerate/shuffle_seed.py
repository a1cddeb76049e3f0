"""Take each rank's share of a shuffled loader, under several seeds."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros.accelerate.shuffle_by_epoch import ROWS, seeds
from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

# On 0.24 `accelerate-shuffle-by-epoch` cures a fault with this effect, and needs real ranks.
BUT_0_24 = releases("accelerate", fixed="0.24") | releases("accelerate", since="0.25")
repro = Reproducer(lambda: importlib.import_module("accelerate.data_loader"))


def share(rank: Rank, seed: int, index: int = 0, ranks: int = 2, **options: Any) -> tuple[int, ...]:
    from accelerate import data_loader

    device = new_accelerator(rank).device
    torch.manual_seed(seed)
    plain = torch.utils.data.DataLoader(range(ROWS), shuffle=True, **options)
    loader = data_loader.prepare_data_loader(plain, device, ranks, index, put_on_device=True)
    return tuple(map(int, loader))


repro.case("three seeds", ranks=2)(seeds)


@repro.case("the shares of ranks that do not meet", when=BUT_0_24)
def shares(rank: Rank) -> None:
    require(
        sorted(share(rank, 1) + share(rank, 1, index=1)) == list(range(ROWS)), "the shares overlap"
    )
    require(len({share(rank, seed) for seed in (1, 2, 3)}) == 3, "two seeds gave one order")


@repro.case("one rank, the user's generator, and no seed", healthy=True)
def healthy(rank: Rank) -> Any:
    own = torch.Generator().manual_seed(5)
    return [share(rank, 1, ranks=1), share(rank, 1, generator=own), share(rank, torch.seed())]
