"""Adapt one layer of a mixture of experts, and list the modules that have an adapter."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch
from torch.nn import Linear, ModuleDict, ModuleList

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.peft import _adapters

SECOND_LAYER = [f"model.layers.1.{name}" for name in ("experts.0.v", "experts.1.v", "q")]
repro = Reproducer(lambda: importlib.import_module("peft"))
case = partial(repro.case, when=releases("peft", since="0.6"))


def mixture() -> Any:
    def layer() -> Any:
        experts = ModuleList(ModuleDict({"v": Linear(4, 4)}) for _ in range(2))
        return ModuleDict({"q": Linear(4, 4), "experts": experts})

    torch.manual_seed(0)
    return ModuleDict({"model": ModuleDict({"layers": ModuleList([layer(), layer()])})})


def adapted(**options: Any) -> Any:
    import peft

    return peft.get_peft_model(mixture(), _adapters.config(layers_to_transform=[1], **options))


def reloaded(model: Any, rank: Rank) -> Any:
    import peft

    model.save_pretrained(str(rank.scratch))
    return peft.PeftModel.from_pretrained(mixture(), rank.scratch, is_trainable=True)


def require_adapted(model: Any, want: list[str]) -> list[str]:
    got = sorted(_adapters.layers_of(model))
    require(got == want, f"it adapts {got}, not {want}")
    return got


@case("a new adapter, and that one saved and loaded")
def new(rank: Rank) -> None:
    model = adapted()
    require_adapted(model, SECOND_LAYER)
    require_adapted(reloaded(model, rank), SECOND_LAYER)


@case("with `layers_pattern`, and with no expert as a target", healthy=True)
def unambiguous(rank: Rank) -> list[Any]:
    return [
        require_adapted(adapted(layers_pattern="layers"), SECOND_LAYER),
        require_adapted(adapted(target_modules=["q"]), SECOND_LAYER[-1:]),
    ]


@case("an adapter that PEFT alone has saved", healthy=True)
def saved(rank: Rank) -> list[str]:
    as_saved = adapted(inference_mode=True)
    return require_adapted(reloaded(as_saved, rank), sorted(_adapters.layers_of(as_saved)))
