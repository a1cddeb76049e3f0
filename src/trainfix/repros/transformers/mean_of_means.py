"""Trainer with accumulation, on micro-batches that hold unequal numbers of labels."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import IGNORED_LABEL

repro = Reproducer(whole.prepare)
DIVIDES_A_MEAN = releases("transformers", fixed="4.46") | releases("transformers", since="4.48")
ROWS = whole.texts(whole.UNEVEN)

repro.case("a causal model")(whole.case(whole.uncounted_llama, ROWS))
repro.case("a masked model")(
    whole.case(partial(whole.bert, "MaskedLM"), ROWS, whole.unshifted_loss)
)
repro.case("a classifier whose last batch is short")(
    whole.case(whole.bert, whole.classes(7), whole.unshifted_loss, per_device_train_batch_size=2)
)
repro.case("rows of equal length", healthy=True, when=DIVIDES_A_MEAN)(
    whole.case(whole.uncounted_llama, whole.texts(whole.EVEN))
)
repro.case("a model of the user's", healthy=True, when=DIVIDES_A_MEAN)(
    whole.case(whole.TakesNoCount, ROWS, whole.averaged())
)


def last_label_only(model: Any, batch: Any) -> Any:
    batch["labels"][:, :-1] = IGNORED_LABEL
    return whole.causal_loss(model, batch)


def edits_its_labels(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    from transformers import Trainer

    inputs["labels"][:, :-1] = IGNORED_LABEL
    return Trainer.compute_loss(self, model, inputs)


@repro.case("labels that compute_loss edits in place", healthy=True, when=DIVIDES_A_MEAN)
def edited(rank: Rank) -> str:
    rows, methods = whole.texts(whole.UNEVEN), {"compute_loss": edits_its_labels}
    trainer = whole.new_trainer(rank, whole.uncounted_llama(), rows, methods)
    return whole.check(trainer, last_label_only)


def on_a_copy(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return edits_its_labels(self, model, {**inputs, "labels": inputs["labels"].clone()})


repro.case("a loss over the last label, at times the only one", healthy=True, when=DIVIDES_A_MEAN)(
    whole.case(
        whole.uncounted_llama,
        whole.texts([3, 1, 7, 2, 1, 6, 1, 4]),
        last_label_only,
        methods={"compute_loss": on_a_copy},
    )
)
