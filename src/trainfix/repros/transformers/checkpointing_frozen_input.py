"""Freeze part of a model, and compare its gradients with and without checkpointing."""

from __future__ import annotations

import copy
import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _tiny

TAKES_OPTIONS = releases("transformers", since="4.35")
repro = Reproducer(lambda: importlib.import_module("transformers.models.llama.modeling_llama"))


def gradients(trained: tuple[str, ...], checkpointing: bool) -> dict[str, torch.Tensor]:
    model = _tiny.llama(layers=3).train()
    for name, weight in model.named_parameters():
        weight.requires_grad_(any(part in name for part in trained))
    if checkpointing:
        model.gradient_checkpointing_enable()
    model(input_ids=_tiny.tokens(), labels=_tiny.tokens()).loss.backward()
    return {
        name: parameter.grad
        for name, parameter in model.named_parameters()
        if parameter.grad is not None
    }


def compare(*trained: str) -> str:
    return require_same(gradients(trained, True), gradients(trained, False))


def require_same(got: dict[str, torch.Tensor], want: dict[str, torch.Tensor]) -> str:
    require(set(got) == set(want), f"no gradient for {sorted(set(want) - set(got))}")
    training.require_close(got, want, 1e-6)
    return training.digest(got)


@repro.case("attention and the head")
def with_head(rank: Rank) -> None:
    compare("q_proj", "lm_head")


@repro.case("only a middle layer")
def middle_layer(rank: Rank) -> None:
    compare("layers.1.")


@repro.case("a vision tower, reentrant by choice", when=TAKES_OPTIONS)
def vision_tower(rank: Rank) -> None:
    from transformers import ViTConfig, ViTModel

    def gradients_of(model: Any) -> dict[str, torch.Tensor]:
        model.embeddings.requires_grad_(False)
        model.train()(torch.ones(1, 3, 8, 8)).pooler_output.sum().backward()
        return {
            name: parameter.grad
            for name, parameter in model.named_parameters()
            if parameter.grad is not None
        }

    torch.manual_seed(0)
    plain = ViTModel(ViTConfig(image_size=8, patch_size=4, num_hidden_layers=2, **_tiny.SIZES))
    checkpointed = copy.deepcopy(plain)
    checkpointed.gradient_checkpointing_enable({"use_reentrant": True})
    require_same(gradients_of(checkpointed), gradients_of(plain))


@repro.case("every weight, and only the head", healthy=True)
def healthy(rank: Rank) -> list[str]:
    return [compare(""), compare("lm_head")]
