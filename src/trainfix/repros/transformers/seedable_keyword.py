"""Construct Trainer, and train."""

from __future__ import annotations

from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.trainer import prepare, train
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer

repro = Reproducer(prepare)


@repro.case("train")
def construct_and_train(rank: Rank) -> str:
    from transformers.utils import is_accelerate_available

    if not is_accelerate_available():
        raise CannotRun("this transformers does not allow so old an accelerate")
    return train(rank)


@repro.case("Accelerator without Trainer", healthy=True)
def plain_accelerator(rank: Rank) -> int:
    return int(new_accelerator(rank, gradient_accumulation_steps=3).gradient_accumulation_steps)
