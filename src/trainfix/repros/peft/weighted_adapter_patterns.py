"""Add two adapters, and save and load the sum. The reference is what each adds to a layer."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters

repro = _adapters.reproducer()
case = partial(repro.case, when=releases("peft", since="0.6"))


def add(rank: Rank, **options: Any) -> str:
    model = _adapters.adapted(**options)
    model.add_adapter("other", _adapters.config())
    model.add_weighted_adapter(["default", "other"], [0.5, 2.0], "sum", combination_type="cat")
    first, other = (_adapters.deltas_of(model, name) for name in ("default", "other"))
    want = {name: 0.5 * first[name] + 2 * other[name] for name in first}
    model.save_pretrained(str(rank.scratch))
    model.load_adapter(str(rank.scratch / "sum"), "loaded")
    for adapter in ("sum", "loaded"):
        training.require_close(_adapters.deltas_of(model, adapter), want, 1e-5)
    return training.digest(_adapters.deltas_of(model, "sum"))


@case("the first has an `alpha_pattern`")
def pattern(rank: Rank) -> None:
    add(rank, alpha_pattern={"q": 16})


@case("the first is rsLoRA", when=releases("peft", since="0.8"))
def stabilized(rank: Rank) -> None:
    add(rank, use_rslora=True)


@case("one alpha for all layers", healthy=True)
def healthy(rank: Rank) -> str:
    return add(rank, lora_alpha=16)
