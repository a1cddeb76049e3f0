"""Freeze part of a model, and compare its gradients with and without checkpointing."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, Callable, Sequence

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.language import llama
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

TAKES_OPTIONS = releases("transformers", since="4.35")
repro = Reproducer(llama)


def require_same_gradients(plain: Any, loss_of: Callable[[Any], Any], *options: Any) -> str:
    checkpointed = copy.deepcopy(placed(plain).train())
    checkpointed.gradient_checkpointing_enable(*options)
    got, want = (gradients_of(model, loss_of) for model in (checkpointed, plain))
    require(set(got) == set(want), f"no gradient for {sorted(set(want) - set(got))}")
    training.require_close(got, want, 1e-6)
    return training.digest(got)


def gradients_of(model: Any, loss_of: Callable[[Any], Any]) -> training.Weights:
    loss_of(model).backward()
    named = model.named_parameters()
    return {name: weight.grad.cpu() for name, weight in named if weight.grad is not None}


def compare(rank: Rank, trainable: Sequence[str], replicated: bool = False) -> str:
    def loss_of(model: Any) -> Any:
        tokens = placed(language.tokens())
        call = torch.nn.DataParallel(model) if replicated else model
        return call(input_ids=tokens, labels=tokens).loss.mean()

    model = llama(layers=3)
    for name, weight in model.named_parameters():
        weight.requires_grad_(any(part in name for part in trainable))
    return require_same_gradients(model, loss_of)


for name, trainable, healthy in (
    ("attention, which has no bias, and the head", ("q_proj", "lm_head"), False),
    ("all but the embeddings", ("layers.", "lm_head"), False),
    ("only a middle layer", ("layers.1.",), False),
    ("every weight", ("",), True),
    ("only the head", ("lm_head",), True),
):
    body = partial(compare, trainable=trainable)
    repro.case(name, healthy=healthy)(body)
    repro.case(f"DataParallel: {name}", gpus=2, healthy=healthy)(partial(body, replicated=True))


@repro.case("a vision tower, reentrant by choice", when=TAKES_OPTIONS)
def vision_tower(rank: Rank) -> None:
    sizes = {**language.SIZES, "num_hidden_layers": 2}
    tower = language.build("ViTModel", image_size=8, patch_size=4, **sizes)
    tower.embeddings.requires_grad_(False)
    picture = placed(torch.ones(1, 3, 8, 8))
    options = {"use_reentrant": True}
    require_same_gradients(tower, lambda model: model(picture).pooler_output.sum(), options)
