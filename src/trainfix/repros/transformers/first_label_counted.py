"""A causal model on rows that have a label for every token."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss, gpt2, texts, token_loss
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers._models import (
    TakesNoCount,
    after_the_prompt,
    of_another_name,
    prompted,
    shifted,
)

repro = Reproducer(prepare)
case, job = partial(add_case, repro), partial(trainer_job, batch=4, rows="unmasked")
ROWS = texts([language.LENGTH] * 8)

case("every token has a label", job())
case("and the model is GPT-2", job(model="gpt2"))
case("the first has none", job(rows="uneven"), healthy=True)
case("a masked model", job(model="masked"), healthy=True)


def less_the_firsts(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    return token_loss(outputs.logits, labels, reduction="sum") / (num_items_in_batch - 4)


def in_place(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    return token_loss(outputs.logits, labels, shifts=False, reduction="sum") / num_items_in_batch


class StartsEachRow(TakesNoCount):
    def forward(self, input_ids: Any, labels: Any = None, *_: Any, **loss_kwargs: Any) -> Any:
        start = torch.ones_like(input_ids[:, :1])
        labels = None if labels is None else torch.cat([start, labels], 1)
        return self.inner(torch.cat([start, input_ids], 1), labels=labels, **loss_kwargs)


own = partial(case, when=releases("transformers", since="4.47.1"))
# From 5.10 Trainer takes any loss on Llama to shift, so these are on GPT-2.
GPT2, UNSHIFTED = job(model="gpt2"), partial(batch_loss, shifts=False)
scores_in_place = partial(own, job=GPT2, loss_func=in_place, loss_of=UNSHIFTED)
own("a loss of your own", job(model="gpt2", loss="count-func"))
own("one that takes them off itself", GPT2, loss_func=less_the_firsts)
scores_in_place("one that scores in place")
scores_in_place("labels that are shifted", dataset=shifted(ROWS), healthy=True)
own(
    "and smoothed in place",
    job(loss="smoothed"),
    partial(of_another_name, gpt2),
    dataset=shifted(ROWS),
    loss_of=partial(UNSHIFTED, label_smoothing=language.SMOOTHING),
    healthy=True,
)
own("a mean of your own", job(model="gpt2", loss="mean-func"), healthy=True)
prefixed = partial(own, job=job(), dataset=ROWS, loss_of=after_the_prompt)
prefixed("a model that puts a token before it", make_model=StartsEachRow)
prefixed(
    "PEFT's prompt predicts the first",
    make_model=partial(prompted, gpt2),
    healthy=True,
    when=releases("peft"),
)
