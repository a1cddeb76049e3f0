"""Trainer with accumulation, on a model that divides by the count of the whole step."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)


def own_share(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return whole.causal_loss(model, inputs) / self.args.gradient_accumulation_steps


repro.case("Llama")(whole.case(llama, ROWS))
repro.case("a share that is declared as TRL's is")(
    whole.case(llama, ROWS, loss_func="scaled already", methods={"compute_loss": own_share})
)
repro.case("no accumulation", healthy=True)(whole.case(llama, ROWS, gradient_accumulation_steps=1))
