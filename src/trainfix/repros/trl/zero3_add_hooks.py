"""Run the whole model without ZeRO-3's hooks before each step, as TRL does to generate."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Reproducer


def prepare() -> None:
    _start.prepare()
    importlib.import_module("trl.models.utils")


def generate(engine: Any) -> None:
    import deepspeed
    from trl.models.utils import add_hooks, remove_hooks

    with deepspeed.zero.GatheredParameters(list(engine.module.parameters())), torch.no_grad():
        remove_hooks(engine)
        engine.module.forward(0, 0)  # as under PEFT, whose generate skips the outer module
        add_hooks(engine)


repro = Reproducer(prepare)
repro.case("generate before every step", ranks=2)(partial(_custom.train, before_forward=generate))
repro.case("never generate", healthy=True)(_custom.train)
