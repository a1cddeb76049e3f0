"""Trainer with accumulation, on means that the user computes."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(prepare)
case, job = partial(add_case, repro), partial(trainer_job, accumulation=4, rows="uneven")


def masked_mean(model: Any, batch: Any) -> Any:
    return batch_loss(model, batch, reduction="sum") / batch["labels"].ge(0).sum()


def class_weighted(model: Any, batch: Any) -> Any:
    weights = torch.linspace(1, 3, language.VOCABULARY)
    return batch_loss(model, batch, weight=weights.to(batch["labels"].device))


def method_for(loss_of: language.Loss) -> dict[str, Any]:
    return {"compute_loss": lambda self, model, inputs, **_: loss_of(model, inputs)}


case("compute_loss: mean", job(loss="mean-method"))
for loss_of in (masked_mean, class_weighted):
    name = f"compute_loss: {loss_of.__name__}"
    case(name, job(), methods=method_for(loss_of), loss_of=loss_of, averaged=True)
case("compute_loss_func", job(loss="mean-func"), when=releases("transformers", since="4.46"))
case("no accumulation", job(loss="mean-method", accumulation=1), healthy=True)
