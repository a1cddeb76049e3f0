"""Pipelines, experts, hpZ, fp16 overflow, schedulers and export, as one reproducer."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from tools.grid import choosing
from tools.grid.deepspeed import export, schedules
from trainfix.repros.deepspeed import _experts, _pipeline
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

BOTH = (False, True)


class Experts(NamedTuple):
    stage: int = 0
    spread: int = 1
    clip: float = 0.0


def _train_experts(job: Experts, rank: Rank) -> str:
    return _experts._train(rank, *job)


def _runs_here(row: dict[str, object]) -> bool:
    return able_to_run(deepspeed_job()._replace(**row)).covers_installed()  # type: ignore[arg-type]


repro = Reproducer(startup.prepare)
add = partial(choosing.add_cases, repro)
add(
    _pipeline.Pipe,
    {
        "stage": (0, 1),
        "micro_batches": (1, 3),
        "clip": (0.0, 0.05),
        "interval": (0, 1),
        **dict.fromkeys(("half", "tied", "frozen", "tokens", "tuples"), BOTH),
    },
    # The last of these is exempt, and would hide other faults.
    lambda row: not (row.get("interval") and row.get("tuples")),
    lambda pipe, rank: _pipeline.train(rank, pipe),
    [_pipeline.Pipe(interval=1, tuples=True)],
    title="pipeline: ",
    ranks=2,
)
add(
    Experts,
    {"stage": (0, 1, 2), "spread": (1, 2), "clip": (0.0, 0.01)},
    lambda row: True,
    _train_experts,
    title="experts: ",
    ranks=2,
)
add(
    deepspeed_job,
    {
        "stage": (0, 1, 2, 3),
        "precision": ("fp16",),
        "overflow": (True,),
        "accumulation": (1, 2),
        **dict.fromkeys(("offload", "clipping"), BOTH),
        "resume": (None, "step"),
    },
    lambda row: _runs_here(row) and not (row.get("offload") and row.get("stage") == 0),
    lambda job, rank: driver.train(rank, job),
    title="overflow: ",
)
if releases("deepspeed", since="0.10").covers_installed():
    add(
        deepspeed_job,
        {
            "stage": (3,),
            "ranks": (4,),
            "accumulation": (1, 2),
            "weights": ("plain", "frozen"),
            "resume": (None, "step"),
        },
        _runs_here,
        lambda job, rank: driver.train(rank, job, zero_hpz_partition_size=2),
        title="hpZ: ",
    )
add(schedules.Schedule, schedules.CHOICES, schedules.allowed, schedules.train, title="schedule: ")
add(deepspeed_job, export.CHOICES, _runs_here, export.train, title="export: ")
