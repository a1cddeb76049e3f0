"""Merge an adapter that has a bias, and compare with the outputs that it was trained on."""

from __future__ import annotations

import importlib

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

HAS_BIAS = releases("peft", since="0.14")
repro = Reproducer(lambda: importlib.import_module("peft"))


def merge_and_unmerge(alpha: int, deletes_another: bool = False) -> str:
    import peft

    torch.manual_seed(0)
    base = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.Linear(4, 4))
    options = {"target_modules": ["0", "1"], "init_lora_weights": False, "lora_bias": True}
    config = peft.LoraConfig(r=2, lora_alpha=alpha, **options)
    model, inputs = peft.get_peft_model(base, config).requires_grad_(False), torch.ones(1, 2, 4, 4)
    if deletes_another:
        model.add_adapter("other", peft.LoraConfig(r=2, lora_alpha=4, **options))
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
    import peft

    config = peft.LoraConfig(r=2, lora_alpha=4, target_modules=["0"], lora_bias=True)
    model = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(4, 4)), config)
    return repr(model.to("meta").merge_and_unload().state_dict())


@repro.case("a scale of 1, also after another adapter was deleted", healthy=True, when=HAS_BIAS)
def unscaled(rank: Rank) -> list[str]:
    return [merge_and_unmerge(2), merge_and_unmerge(2, deletes_another=True)]
