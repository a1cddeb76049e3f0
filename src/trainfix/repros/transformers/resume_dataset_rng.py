"""Resume on a dataset that draws random numbers, and compare with the unbroken run."""

from __future__ import annotations

import os
import random
import sys
from typing import Any
from unittest import mock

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


def require_exact(rank: Rank, step: int, loader: Any = None, **options: Any) -> None:
    """loader: makes the loader of a subclass."""
    from transformers import Trainer

    class Subclass(Trainer):
        def __init__(self, *args: Any, train_dataset: Any) -> None:
            super().__init__(*args, train_dataset=train_dataset, eval_dataset=train_dataset)

        def get_train_dataloader(self) -> Any:
            return loader(self.train_dataset) if loader else super().get_train_dataloader()

        def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
            list(self.get_eval_dataloader())  # the same rows and collator, as in an evaluation
            super()._save_checkpoint(*args, **kwargs)

    with mock.patch.object(sys.modules["transformers"], "Trainer", Subclass):
        unbroken = rows_seen(rank, Noisy(), save_steps=step, **options)
        got = rows_seen(rank, Noisy(), resume_at=step, save_steps=step, **options)
    require(got == unbroken[step * 2 :], f"the rows after step {step} differ")


@repro.case("an evaluation of the same rows", when=TESTED)
def evaluated(rank: Rank) -> None:
    require_exact(rank, 2, remove_unused_columns=False)


@repro.case("a loader that does not read ahead", when=TESTED)
def plain_loader(rank: Rank) -> None:
    require_exact(rank, 2, lambda rows: torch.utils.data.DataLoader(rows, batch_size=2))


@repro.case("only the batch after the checkpoint draws", when=TESTED)
def seldom(rank: Rank) -> None:
    rows: Any = [{"row": float(row)} for row in range(ROWS)]
    drawing = rows_seen(rank, rows, save_strategy="no")[6]

    class Seldom(Noisy):
        def __getitem__(self, index: int) -> dict[str, float]:
            return super().__getitem__(index) if index == drawing else {"row": float(index)}

    unbroken = rows_seen(rank, Seldom(), save_steps=3)
    require(rows_seen(rank, Seldom(), 3, save_steps=3) == unbroken[6:], "the rows differ")


@repro.case("another generator of NumPy's", when=TESTED & releases("numpy", since="1.24"))
def other_generator(rank: Rank) -> None:
    numpy.random.set_bit_generator(numpy.random.PCG64(0))
    resume(rank, Noisy(), 1, 2)


@repro.case("a dataset that draws nothing", healthy=True, when=TESTED)
def healthy(rank: Rank) -> Any:
    rows = resume(rank, [{"row": row} for row in range(ROWS)], 1, 2)
    files = sorted(os.listdir(rank.scratch / "checkpoint-2"))
    return [rows, files, float(torch.rand(()))]
