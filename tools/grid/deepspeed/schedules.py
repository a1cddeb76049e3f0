"""An engine must step its scheduler once a step, and resume it where it stopped."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from tools.grid.pairwise import Choices, Row
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, releases, require

STEPS, SAVED, RATE, TOLERANCE = 7, 3, 0.1, 1e-4
_WARMUP = {"warmup_num_steps": 2, "warmup_max_lr": RATE}
OPTIONS: dict[str, dict[str, Any]] = {
    "WarmupLR": {**_WARMUP, "warmup_num_steps": 5},
    "WarmupDecayLR": {**_WARMUP, "total_num_steps": STEPS},
    "WarmupCosineLR": {"warmup_num_steps": 2, "total_num_steps": STEPS},
    "OneCycle": {"cycle_min_lr": 0.01, "cycle_max_lr": RATE, "cycle_first_step_size": 4},
    "LRRangeTest": {"lr_range_test_min_lr": 0.01, "lr_range_test_step_size": 2},
}
CHOICES: Choices = {"name": tuple(OPTIONS), "accumulation": (1, 2), "resume": (False, True)}
HAS_COSINE = releases("deepspeed", since="0.12.3")


class Schedule(NamedTuple):
    name: str
    accumulation: int = 1
    resume: bool = False


def allowed(row: Row) -> bool:
    return row.get("name") != "WarmupCosineLR" or HAS_COSINE.covers_installed()


def train(schedule: Schedule, rank: Rank) -> str:
    deepspeed = startup.join(rank)
    job = STOCK._replace(stage=2, ranks=1, accumulation=schedule.accumulation)
    options, got = OPTIONS[schedule.name], []

    def new_engine() -> Any:
        config = {
            **driver.config_of(job),
            "scheduler": {"type": schedule.name, "params": options},
        }
        model = models.Net()
        return startup.initialize(model, config, optimizer=_adam(model))

    engine = new_engine()
    for step in range(STEPS):
        if schedule.resume and step == SAVED:
            engine.save_checkpoint(str(rank.scratch / "checkpoint"))
            engine = new_engine()
            engine.load_checkpoint(str(rank.scratch / "checkpoint"))
        got += engine.get_lr()
        driver.advance(engine, rank, job, range(step, step + 1))
    if schedule.name.startswith("Warmup"):
        require(got[0] == 0, f"the warm-up begins at {got[0]}")
    beta2, given = engine.optimizer.param_groups[0]["betas"][1], _adam(models.Net()).defaults
    require(beta2 == given["betas"][1], f"Adam's second beta has become {beta2}")
    # PyTorch has none of these, so the reference is the same scheduler with no engine.
    model, want = models.Net(), []
    optimizer, start = _adam(model), training.weights_of(model)
    alone = getattr(deepspeed.runtime.lr_schedules, schedule.name)(optimizer, **options)

    def step_plainly() -> None:
        want.append(optimizer.param_groups[0]["lr"])
        training.plain_step(optimizer, alone)()

    training.train_plainly(model, step_plainly, training.numbered(STEPS, 1, job.accumulation))
    require(got == want, f"the rates are {got}, and not {want}")
    weights = training.weights_of(engine.module)
    training.require_same_update(weights, training.weights_of(model), start, TOLERANCE)
    return training.digest(weights)


def _adam(model: Any) -> Any:
    """With a small `eps`, Adam would hide a gradient of the wrong size."""
    return torch.optim.Adam(model.parameters(), lr=RATE, eps=1.0)
