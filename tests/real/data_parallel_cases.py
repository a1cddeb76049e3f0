"""Gradient checkpointing above frozen embeddings, on two devices under DataParallel."""

import copy

import torch

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _tiny
from trainfix.repros.transformers.checkpointing_frozen_input import require_same

repro = Reproducer(lambda: None)


def gradients(model, device):
    tokens = _tiny.tokens().to(device)
    model(input_ids=tokens, labels=tokens).loss.mean().backward()
    named = getattr(model, "module", model).named_parameters()
    return {name: weight.grad.cpu() for name, weight in named if weight.requires_grad}


def compare(*trained):
    plain = _tiny.llama(layers=3).train()
    for name, weight in plain.named_parameters():
        weight.requires_grad_(any(part in name for part in trained))
    model = copy.deepcopy(plain).cuda()
    model.gradient_checkpointing_enable({"use_reentrant": True})
    replicated = torch.nn.DataParallel(model, device_ids=[0, 1])
    return require_same(gradients(replicated, "cuda"), gradients(plain, "cpu"))


@repro.case("frozen embeddings")
def frozen_embeddings(rank):
    compare("layers.", "lm_head")


@repro.case("a middle layer and the head")
def middle_layer(rank):
    compare("layers.1.", "lm_head")


@repro.case("layers that have no bias, as LoRA's")
def no_bias(rank):
    compare("q_proj", "lm_head")


@repro.case("only the head", healthy=True)
def head(rank):
    return compare("lm_head")
