"""Resume on a dataset that draws random numbers, and compare with the unbroken run."""

from __future__ import annotations

import os
import random
from typing import Any

import numpy
import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers._recording import prepare, rows_seen

ROWS = 12
TESTED = releases("transformers", since="4.38")
repro = Reproducer(prepare)


class Noisy:
    def __len__(self) -> int:
        return ROWS

    def __getitem__(self, index: int) -> dict[str, float]:
        return {"row": random.random() + numpy.random.rand() + float(torch.rand(()))}


def resume(rank: Rank, rows: Any, accumulation: int, *steps: int) -> list[float]:
    options = {"save_steps": 1, "gradient_accumulation_steps": accumulation}
    unbroken = rows_seen(rank, rows, **options)
    for step in steps:
        got = rows_seen(rank, rows, resume_at=step, save_strategy="no", **options)
        require(got == unbroken[step * accumulation * 2 :], f"the rows after step {step} differ")
    return unbroken


@repro.case("inside each epoch, and between them", when=TESTED)
def noisy(rank: Rank) -> None:
    resume(rank, Noisy(), 1, 2, 6, 8)


@repro.case("with accumulation", when=TESTED)
def accumulating(rank: Rank) -> None:
    resume(rank, Noisy(), 2, 1)


@repro.case("a dataset that draws nothing", healthy=True, when=TESTED)
def healthy(rank: Rank) -> Any:
    rows = resume(rank, [{"row": row} for row in range(ROWS)], 1, 2)
    files = sorted(os.listdir(rank.scratch / "checkpoint-2"))
    return [rows, files, float(torch.rand(()))]
