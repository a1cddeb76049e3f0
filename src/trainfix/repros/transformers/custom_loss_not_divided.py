"""Trainer with accumulation, on means that the user computes."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)


def mean(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return whole.causal_loss(model, inputs)


def masked_mean(self: Any, model: Any, inputs: Any, **kwargs: Any) -> Any:
    return whole.causal_loss(model, inputs, reduction="sum") / inputs["labels"].ge(0).sum()


def mean_func(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
    return whole.token_loss(outputs.logits, labels)


for method in (mean, masked_mean):
    repro.case(f"compute_loss: {method.__name__}")(
        whole.case(llama, ROWS, methods={"compute_loss": method})
    )
repro.case("compute_loss_func", when=releases("transformers", since="4.46"))(
    whole.case(llama, ROWS, loss_func=mean_func)
)
repro.case("no accumulation", healthy=True)(
    whole.case(llama, ROWS, methods={"compute_loss": mean}, gradient_accumulation_steps=1)
)
