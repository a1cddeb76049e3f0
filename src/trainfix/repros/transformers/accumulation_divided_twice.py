"""Trainer with accumulation, on a model that divides by the count of the whole step."""

from __future__ import annotations

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)

repro.case("Llama")(whole.case(llama, ROWS))
repro.case("no accumulation", healthy=True)(whole.case(llama, ROWS, gradient_accumulation_steps=1))
