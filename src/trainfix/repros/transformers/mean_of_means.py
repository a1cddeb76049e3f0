"""Trainer with accumulation, on micro-batches that hold unequal numbers of labels."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import IGNORED, batch_loss, texts
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers._models import TakesNoCount, uncounted_llama

repro = Reproducer(prepare)
case, job = partial(add_case, repro), partial(trainer_job, accumulation=4, rows="uneven")
DIVIDES_A_MEAN = releases("transformers", fixed="4.46") | releases("transformers", since="4.48")
CLASSES = language.rows_of(trainer_job(model="classifier"), 7)

case("a causal model", job(), uncounted_llama)
case("a masked model", job(model="masked"))
case("a classifier whose last batch is short", job(model="classifier", batch=2), dataset=CLASSES)


def last_label_only(model: Any, batch: Any) -> Any:
    batch["labels"][:, :-1] = IGNORED
    return batch_loss(model, batch)


def edits_its_labels(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    from transformers import Trainer

    inputs["labels"][:, :-1] = IGNORED
    return Trainer.compute_loss(self, model, inputs)


def on_a_copy(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return edits_its_labels(self, model, {**inputs, "labels": inputs["labels"].clone()})


healthy = partial(case, healthy=True, when=DIVIDES_A_MEAN)
healthy("rows of equal length", job(rows="even"), uncounted_llama)
healthy("a model of the user's", job(), TakesNoCount, averaged=True)
for name, method, labelled in (
    ("labels that compute_loss edits in place", edits_its_labels, [1, 3, 7, 2, 6, 6, 1, 4]),
    ("a loss over the last label, at times the only one", on_a_copy, [3, 1, 7, 2, 1, 6, 1, 4]),
):
    own: dict[str, Any] = {"methods": {"compute_loss": method}, "loss_of": last_label_only}
    healthy(name, job(), uncounted_llama, dataset=texts(labelled), **own)
