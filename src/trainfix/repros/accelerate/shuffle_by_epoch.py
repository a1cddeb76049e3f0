"""Take the two ranks' shares of a shuffled loader, under several seeds."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

ROWS = 16
# Its neighbours have another fault with this effect: `accelerate-shuffle-seed`.
SEEDABLE = releases("accelerate", since="0.24", fixed="0.26")
repro = Reproducer(lambda: importlib.import_module("accelerate.data_loader"))


def orders(rank: Rank, seed: int, **options: Any) -> tuple[tuple[int, ...], ...]:
    """Of two epochs, with the ranks' shares gathered."""
    accelerator = new_accelerator(rank)
    torch.manual_seed(seed)
    loader = accelerator.prepare(torch.utils.data.DataLoader(range(ROWS), shuffle=True, **options))
    return tuple(tuple(accelerator.gather(torch.cat(list(loader))).tolist()) for _ in range(2))


@repro.case("three seeds", ranks=2, when=SEEDABLE)
def seeds(rank: Rank) -> None:
    require(len({orders(rank, seed) for seed in (10, 20, 30)}) == 3, "two seeds gave one order")


@repro.case(
    "a seed for each rank", ranks=2, when=releases("accelerate", since="0.24", fixed="0.25")
)
def seeds_of_their_own(rank: Rank) -> None:
    first, second = (orders(rank, seed + rank.number) for seed in (10, 20))
    require(all(sorted(order) == list(range(ROWS)) for order in first), "the shares overlap")
    require(first != second, "two seeds gave one order")


@repro.case("the user's generator", ranks=2, healthy=True)
def healthy(rank: Rank) -> Any:
    return orders(rank, 1, generator=torch.Generator().manual_seed(5))
