"""Trainer with accumulation, on micro-batches that hold unequal numbers of labels."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.UNEVEN)

repro.case("a causal model")(whole.case(whole.TakesNoCount, ROWS))
repro.case("a masked model")(
    whole.case(partial(whole.bert, "MaskedLM"), ROWS, whole.unshifted_loss)
)
repro.case("a classifier whose last batch is short")(
    whole.case(whole.bert, whole.classes(7), whole.unshifted_loss, per_device_train_batch_size=2)
)
repro.case("rows of equal length", healthy=True)(
    whole.case(whole.TakesNoCount, whole.texts(whole.EVEN))
)
