"""accelerate's own training loop over DeepSpeed, held to plain PyTorch."""

from __future__ import annotations

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any

from torch.utils.data import DataLoader

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, optimizers, startup
from trainfix.repros.jobs.job import STEPS, Job
from trainfix.repros.kit.reproducer import CannotRun, Rank


def prepare() -> None:
    startup.prepare()
    importlib.import_module("accelerate")


def start(rank: Rank, job: Job) -> tuple[Any, Any, Any]:
    """The accelerator, the engine and the optimizer."""
    import accelerate

    startup.join(rank)
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=driver.config_of(job), zero3_init_flag=False)
    steps = {"gradient_accumulation_steps": job.accumulation}
    has_accumulate = hasattr(accelerate.Accelerator, "accumulate")  # from 0.11
    accelerator = accelerate.Accelerator(
        deepspeed_plugin=plugin, **(steps if has_accumulate else {})
    )
    if accelerator.num_processes != rank.world_size:
        raise CannotRun("this accelerate runs DeepSpeed on several ranks only with GPUs")
    model = models.Net()
    model.config = SimpleNamespace(hidden_size=models.WIDTH)  # what "auto" is worked out from
    # Old releases read the batch size off a loader, and refuse to go on without one.
    loader = DataLoader(range(STEPS * models.BATCH_SIZE), models.BATCH_SIZE)
    engine, optimizer, _ = accelerator.prepare(model, optimizers.optimizer_of(model, job), loader)
    return accelerator, engine, optimizer


def _accumulating(accelerator: Any, engine: Any, is_last: bool) -> Any:
    if hasattr(accelerator, "accumulate"):
        return accelerator.accumulate(engine)
    return contextlib.nullcontext() if is_last else accelerator.no_sync(engine)


def train(rank: Rank, job: Job) -> str:
    accelerator, engine, optimizer = start(rank, job)
    for micro_step in range(STEPS * job.accumulation):
        with _accumulating(accelerator, engine, is_last=(micro_step + 1) % job.accumulation == 0):
            accelerator.backward(engine(micro_step, rank.number))
            optimizer.step()
            optimizer.zero_grad()
    return driver.check(engine.module, engine.optimizer, job, models.Net)
