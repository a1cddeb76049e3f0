"""Resume from checkpoints inside an epoch, against the rest of the run that saved them."""

from __future__ import annotations

import random
from typing import Any, Callable, Iterator

import torch
from torch.utils.data import DataLoader

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCH_SIZE, BATCHES, fit, recorder, shuffled


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, first: int = 0) -> None:
        self.first = first

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.first, _fitting.SAMPLES))


class Rows(torch.utils.data.Dataset):
    """The fraction of each is an augmentation that no seed decides."""

    def __init__(self, first: int = 0, noise: float = 0) -> None:
        self.first, self.noise = first, noise

    def __len__(self) -> int:
        return _fitting.SAMPLES

    def __getitem__(self, index: int) -> float:
        return (self.first + index) % len(self) + self.noise * random.SystemRandom().random()


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def same_rest(
        rank: Rank, loader: Callable[[], Any], stops: dict[str, int], **options: Any
    ) -> list[int]:
        """`stops`: each checkpoint, with the number of batches before it."""
        options.setdefault("max_epochs", 2)
        unbroken = fit(package, recorder(package, rank.scratch)(), loader(), **options)
        for name, batches in stops.items():
            got = fit(package, recorder(package)(), loader(), rank.scratch / name, **options)
            want = unbroken[batches * BATCH_SIZE :]
            require(got == want, f"resumed from {name}, it trains on {got}, for {want}")
        return unbroken

    @repro.case("after a step, and after a validation")
    def anywhere(rank: Rank) -> None:
        stops = {"step-1": 1, "step-4": 4, "step-6": 6, "step-7": 7, "validation-6": 6}
        same_rest(rank, shuffled, stops, val_check_interval=2)

    @repro.case("a worker, with accumulation")
    def with_a_worker(rank: Rank) -> None:
        same_rest(rank, lambda: shuffled(num_workers=1), {"step-3": 6}, accumulate_grad_batches=2)

    @repro.case("after an epoch, with `max_steps`")
    def by_steps(rank: Rank) -> None:
        same_rest(rank, shuffled, {"epoch-1": BATCHES}, max_epochs=-1, max_steps=2 * BATCHES)

    @repro.case("a stream with no length")
    def stream(rank: Rank) -> None:
        stops = {"step-3": 3, "step-5": 5}
        same_rest(rank, lambda: DataLoader(Stream(), BATCH_SIZE), stops)

    def rest_of_an_epoch(rank: Rank, first: Any, second: Any) -> list[int]:
        """From a validation, as each release counts the batches before one alike."""
        options: dict[str, Any] = {"max_epochs": 1, "val_check_interval": 1}
        fit(package, recorder(package, rank.scratch)(), first, **options)
        rows = fit(package, recorder(package)(), second, rank.scratch / "validation-1", **options)
        got = [int(row) for row in rows]
        require(got == [*range(BATCH_SIZE, _fitting.SAMPLES)], f"it trains on {got}")
        return got

    @repro.case("augmented rows")
    def augmented(rank: Rank) -> None:
        loader = DataLoader(Rows(noise=0.5), BATCH_SIZE)
        rest_of_an_epoch(rank, loader, loader)

    @repro.case("a script that skips by its sampler, or by its dataset", healthy=True)
    def skips_itself(rank: Rank) -> list[list[int]]:
        turned = [*range(BATCH_SIZE, _fitting.SAMPLES), *range(BATCH_SIZE)]
        rests = [DataLoader(Rows(), BATCH_SIZE, sampler=turned)]
        rests += [DataLoader(Rows(BATCH_SIZE), BATCH_SIZE)]
        return [rest_of_an_epoch(rank, DataLoader(Rows(), BATCH_SIZE), rest) for rest in rests]

    @repro.case("a stream that skips", healthy=True)
    def stream_skips(rank: Rank) -> list[int]:
        whole, rest = (DataLoader(Stream(first), BATCH_SIZE) for first in (0, BATCH_SIZE))
        return rest_of_an_epoch(rank, whole, rest)

    @repro.case("after an epoch", healthy=True)
    def healthy(rank: Rank) -> list[int]:
        return same_rest(rank, shuffled, {"epoch-1": BATCHES})

    return repro
