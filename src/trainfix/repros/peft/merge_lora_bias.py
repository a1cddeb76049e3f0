"""Merge an adapter that has a bias, and compare with the outputs that it was trained on."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters

HAS_BIAS = releases("peft", since="0.14")
repro = _adapters.reproducer()


def merge_and_unmerge(alpha: int, deletes_another: bool = False) -> str:
    base = _adapters.sequence(partial(torch.nn.Conv2d, 2, 2, 1), _adapters.linear)
    options = {"target_modules": ["0", "1"], "lora_bias": True}
    model = _adapters.adapted(base, lora_alpha=alpha, **options).requires_grad_(False)
    inputs = placed(torch.ones(1, 2, 4, 4))
    if deletes_another:
        model.add_adapter("other", _adapters.config(lora_alpha=4, **options))
        model.base_model.delete_adapter("other")
    trained = model(inputs)
    model.merge_adapter()
    got = {"merged": model(inputs)}
    model.unmerge_adapter()
    got["unmerged"] = model(inputs)
    training.require_close(got, dict.fromkeys(got, trained), 1e-5)
    return training.digest(got)


@repro.case("a scale of 2", when=HAS_BIAS)
def scaled(rank: Rank) -> None:
    merge_and_unmerge(4)


@repro.case("on the meta device", healthy=True, when=HAS_BIAS)
def meta(rank: Rank) -> str:
    model = _adapters.adapted(
        _adapters.sequence(_adapters.linear), "0", lora_alpha=4, lora_bias=True
    )
    return repr(model.to("meta").merge_and_unload().state_dict())


@repro.case("a scale of 1, also after another adapter was deleted", healthy=True, when=HAS_BIAS)
def unscaled(rank: Rank) -> list[str]:
    return [merge_and_unmerge(2), merge_and_unmerge(2, deletes_another=True)]
