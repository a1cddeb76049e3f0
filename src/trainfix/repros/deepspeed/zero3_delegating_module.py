"""ZeRO-3 on wrappers that pass unknown attributes to the layer inside."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases

# Older wrappers of modules_to_save do not delegate.
PEFT = releases("peft", since="0.14")
ZERO3 = STOCK._replace(stage=3)


def prepare() -> None:
    startup.prepare()
    if PEFT.covers_installed():
        importlib.import_module("peft")


class Scaled(torch.nn.Module):
    """Has a weight of its own, which only its own hooks gather for the backward pass."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner
        self.scale = torch.nn.Parameter(torch.ones(models.WIDTH))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("inner"), name)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.inner(hidden) * self.scale


def with_wrapper() -> torch.nn.Module:
    model = models.Net()
    model.layers[2] = Scaled(model.layers[2])
    return model


def with_adapter(**options: Any) -> torch.nn.Module:
    import peft

    torch.manual_seed(0)
    model = models.Net()
    model.layers[0] = torch.nn.Linear(models.WIDTH, models.WIDTH)
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["layers.0"], **options))


repro = Reproducer(prepare)
add_named(repro, "a wrapper with a weight", ZERO3, with_wrapper)
saving = partial(with_adapter, modules_to_save=["layers.2"])
add_named(repro, "LoRA with modules_to_save", ZERO3, saving, when=PEFT)
add_named(repro, "LoRA alone", ZERO3._replace(ranks=1), with_adapter, healthy=True, when=PEFT)
add_named(repro, "no wrapper", ZERO3._replace(ranks=1), healthy=True)
