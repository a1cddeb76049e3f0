"""Train a wrapped, checkpointed model on two ranks, and compare with a plain PyTorch loop."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import llama, texts, token_loss
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases

TAKES_OPTIONS = releases("transformers", since="4.35")
repro = Reproducer(prepare)


class Wrapper(torch.nn.Module):
    """Like PEFT's, it is no `PreTrainedModel`."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = llama()

    def forward(self, input_ids: Any, labels: Any) -> Any:
        return self.inner(input_ids=input_ids, labels=labels, use_cache=False)


class Probe(Wrapper):
    """It trains only the head, though the layers' weights are not frozen."""

    def forward(self, input_ids: Any, labels: Any) -> Any:
        with torch.no_grad():
            states = self.inner.model(input_ids=input_ids, use_cache=False)[0]
        loss = token_loss(self.inner.lm_head(states), labels)
        return importlib.import_module("transformers.modeling_outputs").CausalLMOutput(loss=loss)


def own_checkpoint(layer: Any, *args: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(layer, *args, use_reentrant=False)


def wrapped(reentrant: bool, function: Any = None, kind: Any = Wrapper) -> Any:
    model = kind()
    options = [{"use_reentrant": reentrant}] if TAKES_OPTIONS.covers_installed() else []
    model.inner.gradient_checkpointing_enable(*options)
    if function is not None:
        model.inner._set_gradient_checkpointing(True, function)
    model.unused = torch.nn.Parameter(torch.zeros(1))  # the search must stay on for it
    return model


def case(name: str, *how: Any, **options: Any) -> None:
    job, rows = trainer_job(ranks=2), texts([5] * 8)
    add_case(repro, name, job, partial(wrapped, *how), dataset=rows, loss_of=own_loss, **options)


def own_loss(model: Any, batch: Any) -> Any:
    return model(**batch).loss


case("reentrant", True)
case("reentrant, but under `no_grad`", True, None, Probe, healthy=True)
case("not reentrant", False, healthy=True, when=TAKES_OPTIONS)
case("a checkpoint function of one's own", False, own_checkpoint, healthy=True, when=TAKES_OPTIONS)
