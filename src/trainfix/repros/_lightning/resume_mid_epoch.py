"""Resume from checkpoints inside an epoch, against the rest of the run that saved them."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch

from trainfix.repros._lightning import fitting
from trainfix.repros._lightning.fitting import BATCH_SIZE, BATCHES, fit, recorder, shuffled
from trainfix.repros.kit.reproducer import Rank, Reproducer, require


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self) -> Iterator[int]:
        return iter(range(fitting.SAMPLES))


def declare(package: str) -> Reproducer:
    repro = fitting.reproducer(package)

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
        same_rest(rank, lambda: torch.utils.data.DataLoader(Stream(), BATCH_SIZE), stops)

    @repro.case("after an epoch", healthy=True)
    def healthy(rank: Rank) -> list[int]:
        return same_rest(rank, shuffled, {"epoch-1": BATCHES})

    return repro
