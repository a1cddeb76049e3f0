"""Draw from NumPy in DataLoader workers. Independent 62-bit draws do not repeat."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import numpy
import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer()


class Noise(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> int:
        return int(numpy.random.randint(2**62, dtype="int64"))


def draws(epochs: int, workers: int, init: Callable[[int], Any] | None = None) -> list[int]:
    torch.manual_seed(0)
    numpy.random.seed(0)
    loader = torch.utils.data.DataLoader(Noise(), num_workers=workers, worker_init_fn=init)
    return [int(draw) for _ in range(epochs) for draw in loader]


def all_distinct(rank: Rank, **how: Any) -> None:
    got = draws(**how)
    require(len(set(got)) == len(got), f"{len(set(got))} of {len(got)} draws are distinct")


repro.case("two workers")(partial(all_distinct, epochs=2, workers=2))
repro.case("one worker, whose `worker_init_fn` ignores NumPy")(
    partial(all_distinct, epochs=3, workers=1, init=str)
)


@repro.case("one worker for one epoch, then workers that the user seeds", healthy=True)
def healthy(rank: Rank) -> list[int]:
    def from_the_parent(worker: int) -> None:
        numpy.random.seed(numpy.random.get_state()[1][0] + worker)

    return draws(1, 1) + draws(1, 2, from_the_parent)
