"""Construct Trainer, and train."""

from __future__ import annotations

from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.trainer import prepare, train
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)


@repro.case("train")
def construct_and_train(rank: Rank) -> None:
    try:
        train(rank)
    except ImportError as refusal:  # the fix upstream
        require("accelerate>=0.26" in str(refusal), f"it said: {refusal}")


@repro.case("Accelerator without Trainer", healthy=True)
def plain_accelerator(rank: Rank) -> int:
    return int(new_accelerator(rank, gradient_accumulation_steps=3).gradient_accumulation_steps)
