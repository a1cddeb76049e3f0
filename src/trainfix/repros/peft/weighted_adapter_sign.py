"""Weigh one adapter. The reference is what it adds to each layer, times the weight."""

from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters

repro = _adapters.reproducer()
case = partial(repro.case, when=releases("peft", since="0.18"))  # before, it refuses the sign


def weigh(weight: float) -> str:
    model = _adapters.adapted(lora_alpha=4)
    model.add_weighted_adapter(["default"], [weight], "weighed", combination_type="linear")
    want = {name: weight * delta for name, delta in _adapters.deltas_of(model).items()}
    got = _adapters.deltas_of(model, "weighed")
    training.require_close(got, want, 1e-5)
    return training.digest(got)


@case("a negative weight")
def negative(rank: Rank) -> None:
    weigh(-0.5)


@case("a positive weight", healthy=True)
def positive(rank: Rank) -> str:
    return weigh(0.5)
