"""Merge DoRA on an embedding, and compare with the outputs that it was trained on."""

from __future__ import annotations

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters
from trainfix.repros.peft.scaled_embedding_merge import embed, embedding

HAS_DORA = releases("peft", since="0.13")
repro = _adapters.reproducer()


def merge_and_unmerge(scale: float, target: str) -> str:
    base = embedding(scale, _adapters.linear)
    model = _adapters.adapted(base, target, use_dora=True, init_lora_weights=True)
    for name, weight in model.requires_grad_(False).named_parameters():
        if "lora_" in name:
            weight.add_(0.1 * torch.randn_like(weight))  # stands for training
    trained, got = embed(model), {}
    for safe_merge in (False, True):
        model.base_model.model[int(target)].merge(safe_merge)
        got[f"merged, safe_merge={safe_merge}"] = embed(model)
        model.unmerge_adapter()
        got[f"unmerged, safe_merge={safe_merge}"] = embed(model)
    training.require_close(got, dict.fromkeys(got, trained), 1e-4)
    return training.digest(got)


@repro.case("an embedding, scaled or not", when=HAS_DORA)
def on_embedding(rank: Rank) -> None:
    merge_and_unmerge(3.0, "0")
    merge_and_unmerge(1.0, "0")


@repro.case("the linear layer after it", healthy=True, when=HAS_DORA)
def healthy(rank: Rank) -> str:
    return merge_and_unmerge(3.0, "1")
