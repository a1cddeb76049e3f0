"""Draw in DataLoader workers for three epochs. Independent 62-bit draws do not repeat."""

from __future__ import annotations

import importlib
import random
from typing import Any, Callable

import numpy
import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting

LIMIT = 2**62


class Noise(torch.utils.data.Dataset):
    def __init__(self, draw: Callable[[], Any]) -> None:
        self.draw = draw

    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> int:
        return int(self.draw())


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def draws(draw: Callable[[], Any], epochs: int, seed: int = 7) -> list[int]:
        importlib.import_module(package).seed_everything(seed, workers=True)
        loader = torch.utils.data.DataLoader(Noise(draw), num_workers=2)
        got = _fitting.fit(package, _fitting.recorder(package)(), loader, max_epochs=epochs)
        require(len(set(got)) == len(got), f"{len(set(got))} of {len(got)} draws are distinct")
        return got

    @repro.case("torch's generator, over epochs and seeds")
    def from_torch(rank: Rank) -> None:
        def draw() -> Any:
            return torch.randint(LIMIT, ())

        first = draws(draw, epochs=3)
        require(draws(draw, epochs=1) == first[:4], "the same seed gives other draws")
        require(set(first).isdisjoint(draws(draw, 1, seed=8)), "another seed gives the same draws")

    @repro.case("NumPy's generator")
    def from_numpy(rank: Rank) -> None:
        draws(lambda: numpy.random.randint(LIMIT, dtype="int64"), epochs=2)

    @repro.case("Python's generator", healthy=True)
    def healthy(rank: Rank) -> list[int]:
        return draws(lambda: random.randrange(LIMIT), epochs=2)

    return repro
