"""Run the whole model without ZeRO-3's hooks before each step, as TRL does to generate."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import CannotRun, Reproducer


def prepare() -> None:
    startup.prepare()
    if not hasattr(importlib.import_module("trl.models.utils"), "add_hooks"):
        raise CannotRun("this TRL does not take ZeRO-3's hooks off to generate")


def generate(engine: Any) -> None:
    import deepspeed
    from trl.models.utils import add_hooks, remove_hooks

    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())), torch.no_grad():
        remove_hooks(engine)
        engine.module.forward(0, 0)  # as under PEFT, whose generate skips the outer module
        add_hooks(engine)


repro = Reproducer(prepare)
add_named(repro, "generate before every step", STOCK._replace(stage=3), before_forward=generate)
add_named(repro, "never generate", STOCK._replace(stage=3, ranks=1), healthy=True)
