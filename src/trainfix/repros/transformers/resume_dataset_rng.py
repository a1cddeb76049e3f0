"""Resume on a dataset that draws random numbers, and compare with the unbroken run."""

from __future__ import annotations

import os
import random
from typing import Any

import numpy
import torch

from trainfix.repros.jobs.trainer import checkpoint, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers._order import SHUFFLED, rows_seen

ROWS = 12
TESTED = releases("transformers", since="4.38")
repro = Reproducer(prepare)


class Noisy:
    def __len__(self) -> int:
        return ROWS

    def __getitem__(self, index: int) -> dict[str, float]:
        return {"row": random.random() + numpy.random.rand() + float(torch.rand(()))}


def resume(rank: Rank, rows: Any, accumulation: int, *steps: int) -> list[float]:
    job = SHUFFLED._replace(accumulation=accumulation)
    unbroken = rows_seen(rank, rows, job=job, save_steps=1)
    for step in steps:
        got = rows_seen(rank, rows, step, job)
        require(got == unbroken[step * accumulation * 2 :], f"the rows after step {step} differ")
    return unbroken


@repro.case("inside each epoch, and between them", when=TESTED)
def noisy(rank: Rank) -> None:
    resume(rank, Noisy(), 1, 2, 6, 8)


@repro.case("with accumulation", when=TESTED)
def accumulating(rank: Rank) -> None:
    resume(rank, Noisy(), 2, 1)


def require_exact(rank: Rank, step: int, **options: Any) -> None:
    from transformers import Trainer

    def evaluate_and_save(self: Any, *args: Any, **kwargs: Any) -> None:
        list(self.get_eval_dataloader(self.train_dataset))  # the same rows and collator
        Trainer._save_checkpoint(self, *args, **kwargs)

    options.setdefault("methods", {})["_save_checkpoint"] = evaluate_and_save
    unbroken = rows_seen(rank, Noisy(), save_steps=step, **options)
    got = rows_seen(rank, Noisy(), resume_at=step, save_steps=step, **options)
    require(got == unbroken[step * 2 :], f"the rows after step {step} differ")


@repro.case("an evaluation of the same rows", when=TESTED)
def evaluated(rank: Rank) -> None:
    require_exact(rank, 2, remove_unused_columns=False)


@repro.case("a loader that does not read ahead", when=TESTED)
def plain_loader(rank: Rank) -> None:
    def loader(self: Any) -> Any:
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=2)

    require_exact(rank, 2, methods={"get_train_dataloader": loader})


@repro.case("only the batch after the checkpoint draws", when=TESTED)
def seldom(rank: Rank) -> None:
    rows: Any = [{"row": float(row)} for row in range(ROWS)]
    drawing = rows_seen(rank, rows)[6]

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
    files = sorted(os.listdir(checkpoint(rank, 2)))
    return [rows, files, float(torch.rand(()))]
