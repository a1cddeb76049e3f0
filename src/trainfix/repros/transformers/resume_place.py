"""Epochs that end in a short window, resumed from every step of a plan that rounds them down."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import llama, texts
from trainfix.repros.jobs.trainer import checkpoint, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
STEPS = 6


def rows_seen(rank: Rank, rows: int, resume_at: int | None = None, steps: int = STEPS) -> list[Any]:
    """Each with the step in which it was trained on."""
    model, seen = llama(), []
    options: Any = {"num_train_epochs": 3, **({} if resume_at else {"save_steps": 1})}
    trainer = new_trainer(rank, trainer_job(accumulation=4), model, texts([5] * rows), **options)
    trainer.optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer.lr_scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(trainer.optimizer, steps)
    model.model.embed_tokens.register_forward_pre_hook(
        lambda _, ids: seen.append([trainer.state.global_step, ids[0].tolist()])
    )
    trainer.train(checkpoint(rank, resume_at))
    return seen


def resume_from_each_step(rank: Rank, rows: int) -> list[Any]:
    unbroken = rows_seen(rank, rows)
    for step in range(1, STEPS):
        resumed = rows_seen(rank, rows, step)
        rest = [row for row in unbroken if row[0] >= step]
        require(resumed == rest, f"from step {step} it trained on other rows")
    return unbroken


repro.case("a short window")(partial(resume_from_each_step, rows=10))
repro.case("whole windows", healthy=True)(partial(resume_from_each_step, rows=8))


@repro.case("more data than the checkpoint had", healthy=True)
def more_data(rank: Rank) -> list[Any]:
    rows_seen(rank, 8)
    return rows_seen(rank, 21, 2, steps=15)
