"""accelerate's own training loop over DeepSpeed, held to plain PyTorch."""

from __future__ import annotations

import importlib
from types import SimpleNamespace
from typing import Any

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _optimizers, _start
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.kit.reproducer import CannotRun, Rank


def prepare() -> None:
    _start.prepare()
    importlib.import_module("accelerate")


def start(rank: Rank, setup: Setup) -> tuple[Any, Any, Any]:
    """The accelerator, the engine and the optimizer."""
    import accelerate

    _start.join(rank)
    plugin = accelerate.DeepSpeedPlugin(
        hf_ds_config=_engine.config_of(setup), zero3_init_flag=False
    )
    accelerator = accelerate.Accelerator(
        deepspeed_plugin=plugin, gradient_accumulation_steps=setup.accumulation
    )
    if accelerator.num_processes != rank.world_size:
        raise CannotRun("this accelerate runs DeepSpeed on several ranks only with GPUs")
    model = training.Net()
    model.config = SimpleNamespace(hidden_size=training.WIDTH)  # what "auto" is worked out from
    engine, optimizer = accelerator.prepare(model, _optimizers.optimizer_of(model, setup))
    return accelerator, engine, optimizer


def train(rank: Rank, setup: Setup) -> str:
    accelerator, engine, optimizer = start(rank, setup)
    for micro_step in range(STEPS * setup.accumulation):
        with accelerator.accumulate(engine):
            accelerator.backward(engine(micro_step, rank.number))
            optimizer.step()
            optimizer.zero_grad()
    return _engine.check(engine.module, engine.optimizer, setup, training.Net)
