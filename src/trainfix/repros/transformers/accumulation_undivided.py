"""Trainer with accumulation, on models whose loss is one micro-batch's mean."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)
TAKES_A_COUNT = releases("transformers", since="4.46")
UNLABELLED = [{"input_ids": row["input_ids"]} for row in ROWS]


def next_token_loss(model: Any, batch: Any) -> Any:
    return whole.causal_loss(model, {**batch, "labels": batch["input_ids"]})


def own_mean(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return next_token_loss(model, inputs)


def shares_of_rows(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return (next_token_loss(model, inputs)[None] / 4).mean()


repro.case("a model that takes no count")(whole.case(whole.TakesNoCount, ROWS))
repro.case("a model that drops the count")(whole.case(whole.DropsTheCount, ROWS))
repro.case("a classifier")(whole.case(whole.bert, whole.classes(8), whole.unshifted_loss))
repro.case("label smoothing")(
    whole.case(
        llama, ROWS, partial(whole.causal_loss, label_smoothing=0.1), label_smoothing_factor=0.1
    )
)
repro.case("a short last window", when=releases("transformers", since="4.47"))(
    whole.case(whole.TakesNoCount, ROWS[:6])
)
repro.case("two ranks", ranks=2, when=releases("transformers", since="4.54"))(
    whole.case(whole.DropsTheCount, ROWS, gradient_accumulation_steps=1)
)
repro.case("a mean of one's own, on data with no labels")(
    whole.case(llama, UNLABELLED, next_token_loss, methods={"compute_loss": own_mean})
)
repro.case("no accumulation", healthy=True)(
    whole.case(whole.DropsTheCount, ROWS, gradient_accumulation_steps=1)
)
repro.case("a share that is declared as TRL's is", healthy=True, when=TAKES_A_COUNT)(
    whole.case(
        llama, UNLABELLED, next_token_loss, "scaled", methods={"compute_loss": shares_of_rows}
    )
)


@repro.case("a backward that the user has made divide", healthy=True, when=TAKES_A_COUNT)
def divided_in_backward(rank: Rank) -> str:
    trainer = whole.new_trainer(rank, whole.DropsTheCount(), ROWS)
    backward = trainer.accelerator.backward
    trainer.accelerator.backward = lambda loss, **options: backward(loss / 4, **options)
    return whole.check(trainer)
