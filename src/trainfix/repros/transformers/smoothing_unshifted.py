from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)
case = partial(whole.case, gradient_accumulation_steps=1, label_smoothing_factor=0.1)
SMOOTHED = partial(whole.causal_loss, label_smoothing=0.1)


def of_another_name() -> Any:
    model = llama()
    model.__class__ = type("Assistant", (type(model),), {})
    return model


repro.case("a causal model that is not in the list")(case(of_another_name, ROWS, SMOOTHED))
repro.case("one that is", healthy=True)(case(llama, ROWS, SMOOTHED))
repro.case("a masked model", healthy=True)(
    case(partial(whole.bert, "MaskedLM"), ROWS, partial(whole.unshifted_loss, label_smoothing=0.1))
)
repro.case("labels that the user has shifted", healthy=True)(
    case(
        of_another_name,
        [{**row, "labels": row["labels"].roll(-1)} for row in ROWS],
        partial(whole.unshifted_loss, label_smoothing=0.1),
    )
)


def embedded(rows: whole.Rows) -> whole.Rows:
    table = llama().get_input_embeddings().weight.detach()
    return [{"inputs_embeds": table[row["input_ids"]], "labels": row["labels"]} for row in rows]


def loss_of_embeddings(model: Any, batch: Any, shifts: bool) -> Any:
    logits, labels = model(inputs_embeds=batch["inputs_embeds"]).logits, batch["labels"]
    if shifts:
        return whole.token_loss(logits, labels, label_smoothing=0.1)
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=0.1)


def with_embeddings(rows: whole.Rows, shifts: bool) -> Any:
    def body(rank: Rank) -> str:
        return case(of_another_name, embedded(rows), partial(loss_of_embeddings, shifts=shifts))(
            rank
        )

    return body


repro.case("`inputs_embeds`")(with_embeddings(ROWS, shifts=True))
repro.case("`inputs_embeds`, and labels that the user has shifted", healthy=True)(
    with_embeddings([{**row, "labels": row["labels"].roll(-1)} for row in ROWS], shifts=False)
)
repro.case("shifted labels that happen to repeat their inputs", healthy=True)(
    case(
        of_another_name,
        [{"input_ids": torch.tensor([3, 4, 4, 5]), "labels": torch.tensor([-100, 4, -100, -100])}],
        partial(whole.unshifted_loss, label_smoothing=0.1),
    )
)
