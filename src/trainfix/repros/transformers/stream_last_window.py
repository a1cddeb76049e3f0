from __future__ import annotations

from functools import partial
from typing import Any, Iterator

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import Row, llama, texts
from trainfix.repros.jobs.trainer import check, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)
STEPS_ACROSS_PASSES = releases("transformers", fixed="4.46")


def as_a_stream(trainer: Any, rows: list[Row]) -> Any:
    """Trainer reads these rows from a loader that has no length."""

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            return iter(rows)

    loader = trainer.accelerator.prepare(torch.utils.data.DataLoader(Stream()))
    trainer.get_train_dataloader = lambda: loader
    return trainer


def two_passes(rank: Rank, make_model: Any, length: int) -> str:
    rows = texts([5] * length)
    due = (rows * 3)[:16] if STEPS_ACROSS_PASSES.covers_installed() else rows  # which is as right
    trainer = new_trainer(rank, trainer_job(accumulation=4), make_model(), due, max_steps=4)
    trainer.floating_point_ops = lambda inputs: len(inputs["input_ids"][0])  # fails on no rows
    return check(as_a_stream(trainer, rows))


repro.case("Llama")(partial(two_passes, make_model=llama, length=6))
repro.case("a model that takes no count")(partial(two_passes, make_model=TakesNoCount, length=7))
repro.case("whole windows", healthy=True)(partial(two_passes, make_model=llama, length=8))
