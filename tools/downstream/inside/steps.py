"""The ways in which every job is run, and the steps that plain PyTorch takes for it."""

from __future__ import annotations

import functools
import gc
import os
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import datasets
import torch
import transformers

from tools.downstream.programs import ACCUMULATED, CLIPPED, CONTROL
from tools.grid import choosing
from trainfix.repros import training
from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

BATCH_SIZE, LEARNING_RATE = 2, 0.2


class Schedule(NamedTuple):
    accumulation: int
    max_norm: float = 0.0
    steps: int = 2

    @property
    def rows(self) -> int:
        return self.steps * self.accumulation * BATCH_SIZE

    def arguments(self, rank: Rank) -> dict[str, Any]:
        """Under the names of TrainingArguments, which all the programs share."""
        return {
            "output_dir": str(rank.scratch / "trained"),
            "use_cpu": True,
            "bf16": False,
            "fp16": False,
            "gradient_checkpointing": False,
            "report_to": "none",
            "disable_tqdm": True,
            "save_strategy": "no",
            "num_train_epochs": 1,
            "per_device_train_batch_size": BATCH_SIZE,
            "gradient_accumulation_steps": self.accumulation,
            "optim": "sgd",
            "learning_rate": LEARNING_RATE,
            "lr_scheduler_type": "constant",
            "weight_decay": 0.0,
            "max_grad_norm": self.max_norm,
        }


SCHEDULES = {CONTROL: Schedule(1), ACCUMULATED: Schedule(4), CLIPPED: Schedule(4, max_norm=0.05)}


def reproducer(
    jobs: Mapping[str, Any],
    train: Callable[[Any, Schedule, Rank], str],
    imports: Callable[[], object] = lambda: None,
) -> Reproducer:
    """A case for each job and schedule."""

    def prepare() -> None:
        imports()
        gc.freeze()

    def run(job: Any, schedule: Schedule, rank: Rank) -> str:
        stay_in_one_process()
        for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):  # as if started by `python`
            del os.environ[name]
        datasets.config.HF_DATASETS_CACHE = rank.scratch / "datasets"
        transformers.set_seed(0)  # some programs shuffle their rows before Trainer seeds
        return train(job, schedule, rank)

    repro = Reproducer(prepare)
    cases = {
        f"{name}: {way}": functools.partial(run, job, schedule)
        for name, job in jobs.items()
        for way, schedule in SCHEDULES.items()
    }
    for name in choosing.wanted(cases):
        repro.case(name, seconds=300)(cases[name])
    return repro


def require_plain_steps(
    trained: Any,
    model: Any,
    schedule: Schedule,
    micro_batches: Sequence[Any],
    loss_of_step: Callable[[Sequence[Any]], torch.Tensor],
) -> str:
    """Train `model`, which has the starting weights, and compare. Return a digest of `trained`."""
    wanted = schedule.steps * schedule.accumulation
    require(len(micro_batches) == wanted, f"it ran {len(micro_batches)} of {wanted} micro-batches")
    start = _flat(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    for first in range(0, wanted, schedule.accumulation):
        optimizer.zero_grad()
        loss_of_step(micro_batches[first : first + schedule.accumulation]).backward()
        if schedule.max_norm:
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), schedule.max_norm)
            assert norm > schedule.max_norm, "this job's gradient is too small to be clipped"
        optimizer.step()
    got = _flat(trained)
    training.require_same_update(got, _flat(model), start, training.TOLERANCES[torch.float32])
    return training.digest(got)


def _flat(model: Any) -> training.Weights:
    weights = sorted(training.weights_of(model).items())
    return {"the model": torch.cat([weight.flatten() for _, weight in weights])}
