"""Train a wrapped, checkpointed model on two ranks, and compare with a plain PyTorch loop."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _trainer
from trainfix.repros.transformers._cpu import on_the_cpu

TAKES_OPTIONS = releases("transformers", since="4.35")
repro = Reproducer(_trainer.prepare)


class Wrapper(torch.nn.Module):
    """Like PEFT's, it is no `PreTrainedModel`."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = _trainer.llama()

    def forward(self, input_ids: Any, labels: Any) -> Any:
        return self.inner(input_ids=input_ids, labels=labels, use_cache=False)


class Probe(Wrapper):
    """It trains only the head, though the layers' weights are not frozen."""

    def forward(self, input_ids: Any, labels: Any) -> Any:
        with torch.no_grad():
            states = self.inner.model(input_ids=input_ids, use_cache=False)[0]
        logits = self.inner.lm_head(states)[:, :-1].flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, labels[:, 1:].flatten())
        return importlib.import_module("transformers.modeling_outputs").CausalLMOutput(loss=loss)


def own_checkpoint(layer: Any, *args: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(layer, *args, use_reentrant=False)


def train(rank: Rank, reentrant: bool, function: Any = None, kind: Any = Wrapper) -> str:
    model, untrained = kind(), kind()
    options = [{"use_reentrant": reentrant}] if TAKES_OPTIONS.covers_installed() else []
    model.inner.gradient_checkpointing_enable(*options)
    if function is not None:
        model.inner._set_gradient_checkpointing(True, function)
    for module in (model, untrained):  # the search must stay on for it
        module.unused = torch.nn.Parameter(torch.zeros(1))
    _trainer.new_trainer(rank, model, ddp_backend="gloo", **on_the_cpu()).train()
    return _trainer.check(model, untrained, _trainer.BATCH_SIZE * rank.world_size)


@repro.case("reentrant", ranks=2)
def reentrant(rank: Rank) -> None:
    train(rank, True)


@repro.case("reentrant, but under `no_grad`", ranks=2, healthy=True)
def never_trained(rank: Rank) -> str:
    return train(rank, True, kind=Probe)


@repro.case("not reentrant", ranks=2, healthy=True, when=TAKES_OPTIONS)
def healthy(rank: Rank) -> str:
    return train(rank, False)


@repro.case("a checkpoint function of one's own", ranks=2, healthy=True, when=TAKES_OPTIONS)
def own_function(rank: Rank) -> str:
    return train(rank, False, own_checkpoint)
