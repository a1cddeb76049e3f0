"""Trainer with accumulation, on a model that divides by the count of the whole step."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss
from trainfix.repros.jobs.trainer import USUAL, add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(prepare)
case, job = partial(add_case, repro), partial(trainer_job, accumulation=4)


def own_share(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return batch_loss(model, inputs) / self.args.gradient_accumulation_steps


case("Llama", job())
case("Llama under a device_map", job(device="device-map"))
DECLARED: dict[str, Any] = {"loss_func": "scaled already", "methods": {"compute_loss": own_share}}
case("a share that is declared as TRL's is", job(), **DECLARED)
case("no accumulation", USUAL, healthy=True)
