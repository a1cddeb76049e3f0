"""Trainer over DeepSpeed. A module of its own, so that no other job of Trainer's rests on it."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import trainer
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK, Job, trainer_job
from trainfix.repros.kit.reproducer import Rank

zero_job = partial(trainer_job, deepspeed=True, stage=2)


def prepare() -> None:
    startup.prepare()
    trainer.prepare()


def join(rank: Rank, job: Job) -> dict[str, Any]:
    """Join the ranks, and return Trainer's options. It has its own optimizer and schedule."""
    if job.precision != "fp32":
        raise ValueError(f"this driver does not read DeepSpeed's master weights, as {job} needs")
    if not torch.distributed.is_initialized():
        startup.join(rank)
    shared = ("stage", "accumulation", "clipping", "prefetch")
    zero = STOCK._replace(bucket=4096, **{field: getattr(job, field) for field in shared})
    return {"deepspeed": {**driver.config_of(zero), "train_micro_batch_size_per_gpu": job.batch}}


def train(rank: Rank, job: Job, **options: Any) -> str:
    """As `trainer.train`, which it is for a job without DeepSpeed."""
    return trainer.train(rank, job, **options, **(join(rank, job) if job.deepspeed else {}))


add_case = partial(trainer.add_case, body=train)
