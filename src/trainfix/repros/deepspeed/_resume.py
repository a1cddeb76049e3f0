"""Stop a DeepSpeed run half way, and hold what is loaded to the run that never stopped."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import torch

from trainfix.core.gate import Gate
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.refusals import Stranger, require_refused

# With Adam's averages and a schedule, so that every part of a checkpoint counts.
STATEFUL = STOCK._replace(
    ranks=1, optimizer="adamw", groups="one", decay=True, scheduler="lambda", startup_step=True
)


def add_case(
    repro: Reproducer, name: str, job: Job, healthy: bool = False, when: Gate | None = None
) -> None:
    repro.case(name, ranks=job.ranks, healthy=healthy, when=when)(partial(_resume, job=job))


def save_half_way(rank: Rank, job: Job, client_state: Any = None) -> Any:
    os.environ.update(CROSS_SIZE="1", CROSS_RANK="0")  # DeepSpeed's launcher sets these
    startup.join(rank)
    engine = driver.start(job, models.Net)
    driver.advance(engine, rank, job, range(STEPS // 2))
    engine.save_checkpoint(str(rank.scratch), tag="half", client_state=client_state or {})
    return engine


def finish_unbroken(rank: Rank, job: Job) -> training.Weights:
    return _second_half(save_half_way(rank, job), rank, job)


def finish_resumed(rank: Rank, job: Job, tag: str = "half") -> training.Weights:
    engine = driver.start(job, models.Net)
    engine.load_checkpoint(str(rank.scratch), tag=tag)
    return _second_half(engine, rank, job)


def _second_half(engine: Any, rank: Rank, job: Job) -> training.Weights:
    driver.advance(engine, rank, job, range(STEPS // 2, STEPS))
    return startup.full_weights(engine.module)


def _resume(rank: Rank, job: Job) -> str:
    unbroken = training.digest(finish_unbroken(rank, job))
    require(training.digest(finish_resumed(rank, job)) == unbroken, "the resumed run differs")
    return unbroken


def refuse_strangers(rank: Rank, job: Job = STATEFUL) -> None:
    """A foreign class loads only once the user allows it, and the user's own loads gain nothing."""
    engine = save_half_way(rank, job, {"extra": Stranger()})
    require_refused(lambda: engine.load_checkpoint(str(rank.scratch)), "Stranger")

    torch.serialization.add_safe_globals([Stranger, type(engine.optimizer.loss_scaler)])
    allowed = set(torch.serialization.get_safe_globals())
    client_state = engine.load_checkpoint(str(rank.scratch))[1]
    require(isinstance(client_state["extra"], Stranger), "the client state was lost")
    require(set(torch.serialization.get_safe_globals()) == allowed, "the user's list changed")
    shard = next(rank.scratch.glob("half/*optim_states.pt"))
    require_refused(lambda: torch.load(shard), "ZeroStageEnum")
