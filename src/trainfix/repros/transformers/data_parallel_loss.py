"""Trainer on two GPUs with no launcher, so under DataParallel."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs.job import Job, trainer_job
from trainfix.repros.jobs.language import texts, token_loss
from trainfix.repros.jobs.trainer import USUAL, add_case, check, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)
case = partial(add_case, repro)
job = partial(trainer_job, device="data-parallel", accumulation=2, rows="uneven")
HAS_A_COUNT = releases("transformers", since="4.47.1")
DIVIDES_THE_COUNT = releases("transformers", since="4.57")
EVEN, ODD = job(rows="even"), texts([5, 2, 7, 3, 4, 6, 1])  # the last batch has one row


def passes_the_count(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return model(**inputs, num_items_in_batch=num_items_in_batch).loss


def counts_the_gpus(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    return token_loss(outputs.logits, labels, reduction="sum") / num_items_in_batch / 2


def counts_them_within(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    return token_loss(outputs.logits, labels, reduction="sum") / (num_items_in_batch * 2)


def adds_up(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return passes_the_count(self, model, inputs, num_items_in_batch).sum()


def halves_the_count(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return passes_the_count(self, model, inputs, num_items_in_batch / 2)


def averages(self: Any, *args: Any, **kwargs: Any) -> Any:
    return super(type(self), self).compute_loss(*args, **kwargs).mean()


def declared(rank: Rank, job: Job, **options: Any) -> str:
    trainer = new_trainer(rank, job, **options)
    trainer.loss_is_scaled_for_ga = True
    return check(trainer)


case("Llama", job())
case("a declared share", job(), body=declared, when=HAS_A_COUNT)
case(
    "a batch that leaves a GPU idle",
    job(),
    dataset=ODD,
    when=releases("transformers", since="4.46"),
)
case(
    "an idle GPU in the first step",
    job(),
    dataset=ODD[:3],
    methods={"compute_loss": passes_the_count},
    when=HAS_A_COUNT,
)
case("label smoothing", job(loss="smoothed"))
case("a compute_loss_func", job(loss="count-func"), when=HAS_A_COUNT)
case("a compute_loss", job(), methods={"compute_loss": passes_the_count}, when=HAS_A_COUNT)
by_gpu = partial(case, average_tokens_across_devices=False, when=DIVIDES_THE_COUNT)
by_gpu("a compute_loss_func, and each GPU's count", EVEN._replace(loss="count-func"))
by_gpu("Llama, and each GPU's count", EVEN, healthy=True)
case(
    "a loss that makes up for it",
    job(),
    loss_func=counts_the_gpus,
    healthy=True,
    when=DIVIDES_THE_COUNT,
)
by_gpu("a compute_loss that averages", EVEN, methods={"compute_loss": averages}, healthy=True)
cured = partial(case, job=job(), healthy=True, when=DIVIDES_THE_COUNT)
cured("a divisor that makes up for it", loss_func=counts_them_within)
cured("a declared share that makes up for it", loss_func=counts_the_gpus, body=declared)
cured("replicas that are added up", methods={"compute_loss": adds_up}, dataset=ODD)
cured("a count that makes up for it", methods={"compute_loss": halves_the_count})
cured(
    "a count that makes up for it, and equals a row's length",
    dataset=texts([5, 2, 6, 3]),
    methods={"compute_loss": halves_the_count},
    when=HAS_A_COUNT,
)
case("a mean", EVEN._replace(accumulation=1), TakesNoCount, healthy=True)
case("one device", USUAL, healthy=True)
