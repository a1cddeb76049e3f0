"""Make two tokens trainable, which at first must leave every embedding as it was."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.peft.scaled_embedding_merge import IDS, Scaled

HAS_THEM = releases("peft", since="0.15")
repro = Reproducer(lambda: importlib.import_module("peft"))


def embed(scale: Any) -> str:
    import peft

    torch.manual_seed(0)
    base = torch.nn.Sequential(Scaled(8, 4))
    base[0].embed_scale = scale
    want = base(IDS).detach()
    config = peft.TrainableTokensConfig(token_indices=[1, 2], target_modules=["0"])
    model = peft.get_peft_model(base, config).requires_grad_(False)
    got = {"active": model(IDS)}
    with model.disable_adapter():
        got["disabled"] = model(IDS).detach()
    model.merge_adapter()
    got["merged"] = model(IDS).detach()
    training.require_close(got, dict.fromkeys(got, want), 1e-6)
    return training.digest(got)


@repro.case("a scaled embedding", when=HAS_THEM)
def scaled(rank: Rank) -> None:
    embed(3.0)
    embed(torch.tensor(3.0))


@repro.case("a scale of 1", healthy=True, when=HAS_THEM)
def unscaled(rank: Rank) -> str:
    return embed(1.0)
