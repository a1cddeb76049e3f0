"""Merge an adapter on an embedding, and compare with the outputs that it was trained on."""

from __future__ import annotations

import copy
import importlib
import json
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

IDS = torch.arange(8)
SCALES_INSIDE = releases("transformers", since="4.41")
repro = Reproducer(lambda: importlib.import_module("peft"))


class Scaled(torch.nn.Embedding):
    """As in Gemma 3, whose scale is a tensor, and in mBART, whose scale is a number."""

    embed_scale: Any

    def forward(self, ids: torch.Tensor) -> Any:
        return super().forward(ids) * self.embed_scale


def adapted(scale: Any) -> Any:
    import peft

    torch.manual_seed(0)
    base = torch.nn.Sequential(Scaled(8, 4))
    base[0].embed_scale = scale
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["0"])).eval()
    for name, weight in model.named_parameters():
        if "lora_embedding_A" in name:
            torch.nn.init.normal_(weight, std=0.1)  # stands for training
    return model


def merge_and_unmerge(scale: Any) -> str:
    model = adapted(scale).requires_grad_(False)
    trained = model(IDS)
    model.merge_adapter()
    twin = copy.deepcopy(model)
    twin.unmerge_adapter()
    got = {"merged": model(IDS), "unmerged": twin(IDS)}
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
    model.save_pretrained(str(rank.scratch))
    path = rank.scratch / "adapter_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "peft_version": "0.18.0"}))
    model.load_adapter(str(rank.scratch), "newer")
    model.set_adapter("newer")
    return training.digest(model.merge_and_unload().state_dict())


@repro.case("on the meta device", healthy=True)
def meta(rank: Rank) -> str:
    return repr(adapted(3.0).to("meta").merge_and_unload().state_dict())


def mbart_embedding() -> Any:
    from transformers.models.mbart.modeling_mbart import MBartScaledWordEmbedding

    torch.manual_seed(0)
    return torch.nn.Sequential(MBartScaledWordEmbedding(8, 4, 0, embed_scale=3.0))


def adapted_mbart() -> Any:
    import peft

    config = peft.LoraConfig(r=2, target_modules=["0"], init_lora_weights=False)
    return peft.get_peft_model(mbart_embedding(), config)


def reloaded(model: Any, rank: Rank) -> Any:
    import peft

    model.save_pretrained(str(rank.scratch))
    return peft.PeftModel.from_pretrained(mbart_embedding(), str(rank.scratch))


def require_merges_to(model: Any, want: torch.Tensor) -> str:
    got = {"merged": model.merge_and_unload()(IDS).detach()}
    training.require_close(got, {"merged": want.detach()}, 1e-5)
    return training.digest(got)


@repro.case("mBART's, with an adapter from this process", when=SCALES_INSIDE)
def trained_here(rank: Rank) -> None:
    model = adapted_mbart()
    with torch.no_grad():
        require_merges_to(model, model(IDS))
    model = adapted_mbart()
    trained = model(IDS)
    trained.sum().backward()
    require_merges_to(reloaded(model, rank), trained)
    require_merges_to(model, trained)


@repro.case("mBART's, with an adapter from before 4.41", healthy=True, when=SCALES_INSIDE)
def older_adapter(rank: Rank) -> list[str]:
    model = adapted_mbart()
    layer = model.base_model.model[0]
    trained = 3.0 * (layer.get_base_layer().weight + layer.get_delta_weight("default"))
    loaded = reloaded(model, rank)
    loaded(IDS)
    return [require_merges_to(loaded, trained), require_merges_to(model, trained)]
