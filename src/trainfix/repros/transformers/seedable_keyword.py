"""Construct Trainer, and train."""

from __future__ import annotations

from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)
repro.case("train")(_trainer.train)


@repro.case("Accelerator without Trainer", healthy=True)
def plain_accelerator(rank: Rank) -> int:
    from accelerate import Accelerator

    _trainer.stay_in_one_process()
    return int(Accelerator(gradient_accumulation_steps=3).gradient_accumulation_steps)
