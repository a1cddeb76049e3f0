"""Construct Trainer, and train."""

from __future__ import annotations

from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)


@repro.case("train")
def train(rank: Rank) -> str:
    from transformers.utils import is_accelerate_available

    if not is_accelerate_available():
        raise CannotRun("this transformers does not allow so old an accelerate")
    return _trainer.train(rank)


@repro.case("Accelerator without Trainer", healthy=True)
def plain_accelerator(rank: Rank) -> int:
    from accelerate import Accelerator

    _trainer.stay_in_one_process()
    return int(Accelerator(gradient_accumulation_steps=3).gradient_accumulation_steps)
