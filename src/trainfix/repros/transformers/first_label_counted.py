"""A causal model on rows that have a label for every token."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._prompts import ROWS as SHORT
from trainfix.repros.transformers._prompts import after_the_prompt, prompted
from trainfix.repros.transformers._trainer import gpt2, llama

repro = Reproducer(whole.prepare)
case = partial(whole.case, gradient_accumulation_steps=1, per_device_train_batch_size=4)
ROWS = whole.texts([whole.LENGTH] * 8)

repro.case("every token has a label")(case(llama, ROWS))
repro.case("and the model is GPT-2")(case(gpt2, ROWS))
repro.case("the first has none", healthy=True)(case(llama, whole.texts(whole.UNEVEN)))
repro.case("a masked model", healthy=True)(
    case(partial(whole.bert, "MaskedLM"), ROWS, whole.unshifted_loss)
)


def over_the_count(outputs: Any, labels: Any, num_items_in_batch: Any, less: int = 0) -> Any:
    return whole.token_loss(outputs.logits, labels, reduction="sum") / (num_items_in_batch - less)


def in_place(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    flat = outputs.logits.flatten(0, 1), labels.flatten()
    return torch.nn.functional.cross_entropy(*flat, reduction="sum") / num_items_in_batch


def mean(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    return whole.token_loss(outputs.logits, labels)


def of_another_name() -> Any:
    """Trainer shifts for label smoothing only if it knows the name."""
    model = gpt2()
    model.__class__ = type("Assistant", (type(model),), {})
    return model


own = partial(repro.case, when=releases("transformers", since="4.47.1"))
# From 5.10 Trainer takes any loss on Llama to shift, so these are on GPT-2.
SHIFTED = [{**row, "labels": row["labels"].roll(-1)} for row in ROWS]
own("a loss of your own")(case(gpt2, ROWS, loss_func=over_the_count))
own("one that takes them off itself")(case(gpt2, ROWS, loss_func=partial(over_the_count, less=4)))
own("one that scores in place")(case(gpt2, ROWS, whole.unshifted_loss, in_place))
own("labels that are shifted", healthy=True)(case(gpt2, SHIFTED, whole.unshifted_loss, in_place))
own("and smoothed in place", healthy=True)(
    case(
        of_another_name,
        SHIFTED,
        partial(whole.unshifted_loss, label_smoothing=0.1),
        label_smoothing_factor=0.1,
    )
)
own("a mean of your own", healthy=True)(case(gpt2, ROWS, loss_func=mean))


class StartsEachRow(whole.TakesNoCount):
    def forward(self, input_ids: Any, labels: Any = None, **loss_kwargs: Any) -> Any:
        start = torch.ones_like(input_ids[:, :1])
        labels = None if labels is None else torch.cat([start, labels], 1)
        return self.inner(torch.cat([start, input_ids], 1), labels=labels, **loss_kwargs)


own("PEFT's prompt predicts the first", healthy=True, when=releases("peft"))(
    case(partial(prompted, gpt2), SHORT, after_the_prompt)
)
own("a model that puts a token before it")(case(StartsEachRow, ROWS, after_the_prompt))
