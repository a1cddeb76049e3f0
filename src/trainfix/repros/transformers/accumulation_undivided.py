"""Trainer with accumulation, on models whose loss is one micro-batch's mean."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss, texts
from trainfix.repros.jobs.trainer import USUAL, add_case, check, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers._models import DropsTheCount, TakesNoCount

repro = Reproducer(prepare)
case, job = partial(add_case, repro), partial(trainer_job, accumulation=4)
TAKES_A_COUNT = releases("transformers", since="4.46")
ACROSS_RANKS = releases("transformers", since="4.54")


def next_token_loss(model: Any, batch: Any) -> Any:
    return batch_loss(model, {**batch, "labels": batch["input_ids"]})


def own_mean(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return next_token_loss(model, inputs)


def shares_of_rows(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return (next_token_loss(model, inputs)[None] / 4).mean()


case("a model that takes no count", job(), TakesNoCount)
case("a model that drops the count", job(), DropsTheCount)
case("a classifier", job(model="classifier"))
case("label smoothing", job(loss="smoothed"))
case(
    "a short last window",
    job(),
    TakesNoCount,
    dataset=texts([5] * 6),
    when=releases("transformers", since="4.47"),
)
case("two ranks", trainer_job(ranks=2), DropsTheCount, when=ACROSS_RANKS)
case("no accumulation", USUAL, DropsTheCount, healthy=True)
UNLABELLED = [{"input_ids": ids} for ids in language.tokens(8)]
unlabelled = partial(case, job=job(), dataset=UNLABELLED, loss_of=next_token_loss)
unlabelled("a mean of one's own, on data with no labels", methods={"compute_loss": own_mean})
unlabelled(
    "a share that is declared as TRL's is",
    loss_func="scaled",
    methods={"compute_loss": shares_of_rows},
    healthy=True,
    when=TAKES_A_COUNT,
)


@repro.case("a backward that the user has made divide", healthy=True, when=TAKES_A_COUNT)
def divided_in_backward(rank: Rank) -> str:
    trainer = new_trainer(rank, job(), DropsTheCount())
    backward = trainer.accelerator.backward
    trainer.accelerator.backward = lambda loss, **options: backward(loss / 4, **options)
    return check(trainer)
