"""Trainer with accumulation, on means that the user computes."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS, AVERAGE = whole.texts(whole.UNEVEN), whole.averaged()


def mean(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return whole.causal_loss(model, inputs)


def masked_mean(self: Any, model: Any, inputs: Any, **kwargs: Any) -> Any:
    return whole.causal_loss(model, inputs, reduction="sum") / inputs["labels"].ge(0).sum()


def class_weighted_loss(model: Any, batch: Any) -> Any:
    return whole.causal_loss(model, batch, weight=torch.linspace(1, 3, 32))


def class_weighted(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return class_weighted_loss(model, inputs)


def mean_func(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
    return whole.token_loss(outputs.logits, labels)


for method in (mean, masked_mean):
    repro.case(f"compute_loss: {method.__name__}")(
        whole.case(llama, ROWS, AVERAGE, methods={"compute_loss": method})
    )
repro.case("compute_loss: class_weighted")(
    whole.case(
        llama, ROWS, whole.averaged(class_weighted_loss), methods={"compute_loss": class_weighted}
    )
)
repro.case("compute_loss_func", when=releases("transformers", since="4.46"))(
    whole.case(llama, ROWS, AVERAGE, loss_func=mean_func)
)
repro.case("no accumulation", healthy=True)(
    whole.case(llama, ROWS, AVERAGE, methods={"compute_loss": mean}, gradient_accumulation_steps=1)
)
