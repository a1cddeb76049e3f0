from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.kit.reproducer import Reproducer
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
