"""Trainer with accumulation, on a mixture of experts that adds its router's loss."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss, token_loss
from trainfix.repros.jobs.trainer import USUAL, add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(prepare)
case = partial(add_case, repro, when=releases("transformers", since="4.36"))
JOB, COEFFICIENT = trainer_job(accumulation=4), 0.25


def mixtral(coefficient: float = COEFFICIENT, balances: bool = True) -> Any:
    router = {"output_router_logits": balances, "router_aux_loss_coef": coefficient}
    return language.decoder("MixtralForCausalLM", num_local_experts=3, **router)


def balanced_loss(model: Any, batch: Any) -> Any:
    """The router's loss is a statistic of one micro-batch, which is one row here."""
    each = [model(input_ids=row[None]).aux_loss for row in batch["input_ids"]]
    return batch_loss(model, batch) + COEFFICIENT * torch.stack(each).mean()


def z_loss(logits: Any) -> Any:
    return COEFFICIENT * logits.logsumexp(-1).square().mean()


def with_a_z_loss(balances: bool) -> Any:
    """The user's `loss_function` gives a term of its own the right share."""

    def loss_function(logits: Any, labels: Any, *_: Any, num_items_in_batch: Any, **__: Any) -> Any:
        share = (labels != -100).sum() / num_items_in_batch
        total = token_loss(logits, labels, reduction="sum")
        return total / num_items_in_batch + z_loss(logits) * share

    model = mixtral(balances=balances)
    model.loss_function = loss_function
    return model


def plus_z_loss(loss_of: Any, model: Any, batch: Any) -> Any:
    return loss_of(model, batch) + z_loss(model(input_ids=batch["input_ids"]).logits)


def bamba() -> Any:
    options = {"mamba_n_heads": 2, "attn_layer_indices": [0], "z_loss_coefficient": COEFFICIENT}
    return language.decoder("BambaForCausalLM", **options)


balanced = partial(case, make_model=mixtral, loss_of=balanced_loss)
balanced("accumulation", JOB)
ACROSS_RANKS = releases("transformers", since="4.54")
balanced("two ranks", trainer_job(ranks=2, accumulation=2), when=ACROSS_RANKS)
balanced("DataParallel", trainer_job(device="data-parallel", accumulation=2))
balanced("no accumulation", USUAL, healthy=True)
case("no router's loss", JOB, partial(mixtral, balances=False), healthy=True)
case("a coefficient of zero", JOB, partial(mixtral, 0.0), healthy=True)
later = partial(case, when=releases("transformers", since="4.57"))
WITH_Z, WITH_BOTH = partial(plus_z_loss, batch_loss), partial(plus_z_loss, balanced_loss)
later("Bamba's z-loss", JOB, bamba, loss_of=WITH_Z)
later("beside a term that has its share", JOB, partial(with_a_z_loss, True), loss_of=WITH_BOTH)
later(
    "only a term that has its share",
    JOB,
    partial(with_a_z_loss, False),
    loss_of=WITH_Z,
    healthy=True,
)
