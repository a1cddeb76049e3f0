"""Merge an adapter on an embedding, and compare with the outputs that it was trained on."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters

SCALES_INSIDE = releases("transformers", since="4.41")
repro = _adapters.reproducer()


class Scaled(torch.nn.Embedding):
    """As in Gemma 3, whose scale is a tensor, and in mBART, whose scale is a number."""

    embed_scale: Any

    def forward(self, ids: torch.Tensor) -> Any:
        return super().forward(ids) * self.embed_scale


def embedding(scale: Any, *after: Any) -> Any:
    base = _adapters.sequence(partial(Scaled, 8, 4), *after)
    if isinstance(scale, torch.Tensor):
        base[0].register_buffer("embed_scale", placed(scale), persistent=False)
    else:
        base[0].embed_scale = scale
    return base


def embed(model: Any) -> Any:
    """Its output for every token, on whichever device it is."""
    return model(torch.arange(8, device=next(model.parameters()).device)).cpu()


def adapted(scale: Any) -> Any:
    model = _adapters.adapted(embedding(scale), "0", init_lora_weights=True).eval()
    for name, weight in model.named_parameters():
        if "lora_embedding_A" in name:
            torch.nn.init.normal_(weight, std=0.1)  # stands for training
    return model


def merge_and_unmerge(scale: Any) -> str:
    model = adapted(scale).requires_grad_(False)
    trained = embed(model)
    model.merge_adapter()
    twin = copy.deepcopy(model).cpu()  # as a script does to save memory
    twin.unmerge_adapter()
    got = {"merged": embed(model), "unmerged": embed(twin)}
    training.require_close(got, dict.fromkeys(got, trained), 1e-5)
    return training.digest(got)


@repro.case("a scaled embedding")
def scaled(rank: Rank) -> None:
    merge_and_unmerge(3.0)
    merge_and_unmerge(torch.tensor(3.0))


@repro.case("a scale of 1", healthy=True)
def unscaled(rank: Rank) -> str:
    return merge_and_unmerge(1.0)


@repro.case("an adapter from PEFT 0.18", healthy=True, when=releases("peft", since="0.14"))
def newer_adapter(rank: Rank) -> str:
    model = adapted(3.0)
    _adapters.save(model, rank, peft_version="0.18.0")
    model.load_adapter(str(rank.scratch), "newer")
    model.set_adapter("newer")
    return training.digest(model.merge_and_unload().state_dict())


@repro.case("on the meta device", healthy=True)
def meta(rank: Rank) -> str:
    return repr(adapted(3.0).to("meta").merge_and_unload().state_dict())


def mbart_embedding() -> Any:
    from transformers.models.mbart.modeling_mbart import MBartScaledWordEmbedding

    return _adapters.sequence(partial(MBartScaledWordEmbedding, 8, 4, 0, embed_scale=3.0))


def adapted_mbart() -> Any:
    return _adapters.adapted(mbart_embedding(), "0")


def reloaded(model: Any, rank: Rank) -> Any:
    _adapters.save(model, rank)
    return _adapters.load(mbart_embedding(), rank)


def require_merges_to(model: Any, want: torch.Tensor) -> str:
    got = {"merged": embed(model.merge_and_unload()).detach()}
    training.require_close(got, {"merged": want.detach().cpu()}, 1e-5)
    return training.digest(got)


@repro.case("mBART's, with an adapter from this process", when=SCALES_INSIDE)
def trained_here(rank: Rank) -> None:
    model = adapted_mbart()
    with torch.no_grad():
        require_merges_to(model, embed(model))
    model = adapted_mbart()
    trained = embed(model)
    trained.sum().backward()
    require_merges_to(reloaded(model, rank), trained)
    require_merges_to(model, trained)


@repro.case("mBART's, with an adapter from before 4.41", healthy=True, when=SCALES_INSIDE)
def older_adapter(rank: Rank) -> list[str]:
    model = adapted_mbart()
    layer = model.base_model.model[0]
    trained = 3.0 * (layer.get_base_layer().weight + layer.get_delta_weight("default"))
    loaded = reloaded(model, rank)
    embed(loaded)
    return [require_merges_to(loaded, trained), require_merges_to(model, trained)]
