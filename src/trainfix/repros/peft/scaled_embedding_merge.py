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
