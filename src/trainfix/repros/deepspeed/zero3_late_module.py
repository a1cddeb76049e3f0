"""Attach submodules to a model that ZeRO-3 has already taken over."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
PLAIN_DICTS = releases("torch", since="2.5")
ZERO3 = STOCK._replace(stage=3)


class MakesItsOwnActivation(models.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        self.activation = torch.nn.Sequential(torch.nn.Softsign())
        return self.activation(super().transform(hidden, micro_step, rank))


class GrowsATiedHead(models.Net):
    """Until it has a head it uses the first layer, which has the same weight."""

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        head = getattr(self, "head", self.layers[0])
        return head(super().transform(hidden, micro_step, rank))


def attach_head(engine: Any) -> None:
    if engine.global_steps == 1:
        engine.module.head = models.Layer(seed=9)
        engine.module.head.weight = engine.module.layers[0].weight


add_named(repro, "inside forward", ZERO3, MakesItsOwnActivation)
add_named(
    repro,
    "between steps, with a partitioned weight",
    ZERO3,
    GrowsATiedHead,
    attach_head,
    when=PLAIN_DICTS,
)
add_named(repro, "nothing attached", ZERO3._replace(ranks=1), healthy=True)
