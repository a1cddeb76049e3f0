"""Rescale an adapter, and compare with the scale that it was built with."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.peft import _adapters

repro = _adapters.reproducer()
case = partial(repro.case, when=releases("peft", since="0.8"))


def rescale(use_rslora: bool) -> list[float]:
    model = _adapters.adapted(r=4, use_rslora=use_rslora)
    layer = _adapters.layers_of(model)["block.q"]
    built, got = layer.scaling["default"], []
    for change in (partial(layer.set_scale, "default", 3), layer.unscale_layer):
        change()
        got.append(layer.scaling["default"])
    require(got == [3 * built, built], f"a scale of {built} became {got}")
    return got


@case("rsLoRA")
def stabilized(rank: Rank) -> None:
    rescale(use_rslora=True)


@case("plain LoRA", healthy=True)
def plain(rank: Rank) -> list[float]:
    return rescale(use_rslora=False)
