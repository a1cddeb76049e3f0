"""Give a layer its rank and its alpha under different keys, and read the scale that it gets."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.peft import _adapters

PATTERNS: dict[str, Any] = {"rank_pattern": {"q": 4}, "alpha_pattern": {"[qv]": 16}}
repro = Reproducer(lambda: importlib.import_module("peft"))
case = partial(repro.case, when=releases("peft", since="0.6"))


def require_scales(model: Any, q: float, v: float) -> dict[str, float]:
    got = _adapters.scales_of(model)
    require(got == {"block.q": q, "block.v": v}, f"the scales are {got}, not {q} and {v}")
    return got


def reloaded(rank: Rank) -> Any:
    import peft

    return peft.PeftModel.from_pretrained(_adapters.two_layers(), rank.scratch, is_trainable=True)


@case("a new adapter, and that one saved and loaded")
def new(rank: Rank) -> None:
    model = _adapters.adapted(**PATTERNS)
    require_scales(model, 4, 8)
    model.save_pretrained(str(rank.scratch))
    require_scales(reloaded(rank), 4, 8)


@case("the same keys", healthy=True)
def same_keys(rank: Rank) -> Any:
    return require_scales(_adapters.adapted(rank_pattern={"q": 4}, alpha_pattern={"q": 16}), 4, 1)


@case("an adapter that PEFT alone has saved", healthy=True)
def saved(rank: Rank) -> list[Any]:
    as_saved = _adapters.adapted(inference_mode=True, **PATTERNS)
    as_saved.save_pretrained(str(rank.scratch))
    resumed = _adapters.adapted(**PATTERNS)
    resumed.load_adapter(str(rank.scratch), "default")
    scales = _adapters.scales_of(as_saved).values()
    return [require_scales(model, *scales) for model in (reloaded(rank), resumed)]
