"""Adapt one layer of a mixture of experts, and give a layer its rank and alpha under two keys."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import Linear, ModuleDict, ModuleList

from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.peft import _adapters

SECOND = {f"model.layers.1.{name}": 1.0 for name in ("experts.0.v", "experts.1.v", "q")}
TWO_KEYS: dict[str, Any] = {"rank_pattern": {"q": 4}, "alpha_pattern": {"[qv]": 16}}
repro = _adapters.reproducer()
case = partial(repro.case, when=releases("peft", since="0.6"))


def mixture() -> Any:
    def layer() -> Any:
        experts = ModuleList(ModuleDict({"v": Linear(4, 4)}) for _ in range(2))
        return ModuleDict({"q": Linear(4, 4), "experts": experts})

    torch.manual_seed(0)
    return placed(ModuleDict({"model": ModuleDict({"layers": ModuleList([layer(), layer()])})}))


def scales(rank: Rank, want: Any, base: Any = mixture, **options: Any) -> Any:
    """Of a new adapter, and of that one saved and loaded. want: None for any."""
    model = _adapters.adapted(base(), **options)
    _adapters.save(model, rank)
    loaded = _adapters.load(base(), rank, is_trainable=True)
    got, again = _adapters.scales_of(model), _adapters.scales_of(loaded)
    require(got == (want or got), f"the scales are {got}, not {want}")
    require(again == got, f"the scales were {got}, and are loaded as {again}")
    return got


@repro.case("one layer of experts")
def experts(rank: Rank) -> None:
    scales(rank, SECOND, layers_to_transform=[1])


@case("a rank and an alpha under two keys")
def two_keys(rank: Rank) -> None:
    scales(rank, {"block.q": 4, "block.v": 8}, _adapters.two_layers, **TWO_KEYS)


@case("with `layers_pattern`, and with one key", healthy=True)
def unambiguous(rank: Rank) -> Any:
    one_key = {"rank_pattern": {"q": 4}, "alpha_pattern": {"q": 16}}
    return [
        scales(rank, SECOND, layers_to_transform=[1], layers_pattern="layers"),
        scales(rank, {"block.q": 4, "block.v": 1}, _adapters.two_layers, **one_key),
    ]


@case("adapters as PEFT alone saves them", healthy=True)
def saved(rank: Rank) -> Any:
    return [
        scales(rank, None, layers_to_transform=[1], inference_mode=True),
        scales(rank, None, _adapters.two_layers, inference_mode=True, **TWO_KEYS),
    ]
