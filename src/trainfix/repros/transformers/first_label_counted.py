"""A causal model on rows that have a label for every token."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import gpt2, llama

repro = Reproducer(whole.prepare)
case = partial(whole.case, gradient_accumulation_steps=1, per_device_train_batch_size=4)
ROWS = whole.texts([whole.LENGTH] * 8)

repro.case("every token has a label")(case(llama, ROWS))
repro.case("and the model is GPT-2")(case(gpt2, ROWS))
repro.case("the first has none", healthy=True)(case(llama, whole.texts(whole.UNEVEN)))
repro.case("a masked model", healthy=True)(
    case(partial(whole.bert, "MaskedLM"), ROWS, whole.unshifted_loss)
)
