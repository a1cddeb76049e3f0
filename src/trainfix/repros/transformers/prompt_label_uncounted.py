"""Prompt tuning of Llama, on rows that have a label for every token."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._prompts import ROWS, after_the_prompt, prompted
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
case = partial(whole.case, gradient_accumulation_steps=2, per_device_train_batch_size=2)
UNSCORED = [{**row, "labels": row["labels"].clone()} for row in ROWS]
for row in UNSCORED:
    row["labels"][0] = -100

repro.case("every token has a label")(case(partial(prompted, llama), ROWS, after_the_prompt))
repro.case("the first has none", healthy=True)(
    case(partial(prompted, llama), UNSCORED, after_the_prompt)
)
repro.case("no prompt", healthy=True)(case(llama, UNSCORED))
