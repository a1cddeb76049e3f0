"""Two ranks that hold unequal numbers of labels."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
case = partial(whole.case, gradient_accumulation_steps=1)

repro.case("Llama", ranks=2)(case(llama, whole.texts(whole.UNEVEN)))
repro.case("a model that takes no count", ranks=2)(
    case(whole.uncounted_llama, whole.texts(whole.UNEVEN))
)
repro.case("rows of equal length", ranks=2, healthy=True)(case(llama, whole.texts(whole.EVEN)))
