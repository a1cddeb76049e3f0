"""ZeRO-3 on wrappers that pass unknown attributes to the layer inside."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Reproducer, releases

# Older wrappers of modules_to_save do not delegate.
PEFT = releases("peft", since="0.14")


def prepare() -> None:
    _start.prepare()
    if PEFT.covers_installed():
        importlib.import_module("peft")


class Scaled(torch.nn.Module):
    """Has a weight of its own, which only its own hooks gather for the backward pass."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner
        self.scale = torch.nn.Parameter(torch.ones(training.WIDTH))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("inner"), name)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.inner(hidden) * self.scale


def with_wrapper() -> torch.nn.Module:
    model = training.Net()
    model.layers[2] = Scaled(model.layers[2])
    return model


def with_adapter(**options: Any) -> torch.nn.Module:
    import peft

    torch.manual_seed(0)
    model = training.Net()
    model.layers[0] = torch.nn.Linear(training.WIDTH, training.WIDTH)
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["layers.0"], **options))


repro = Reproducer(prepare)
repro.case("a wrapper with a weight", ranks=2)(partial(_custom.train, make_model=with_wrapper))
repro.case("LoRA with modules_to_save", ranks=2, when=PEFT)(
    partial(_custom.train, make_model=partial(with_adapter, modules_to_save=["layers.2"]))
)
repro.case("LoRA alone", healthy=True, when=PEFT)(partial(_custom.train, make_model=with_adapter))
repro.case("no wrapper", healthy=True)(_custom.train)
