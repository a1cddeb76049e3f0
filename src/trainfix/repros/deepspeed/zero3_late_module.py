"""Attach submodules to a model that ZeRO-3 has already taken over."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(_start.prepare)
PLAIN_DICTS = releases("torch", since="2.5")


class MakesItsOwnActivation(training.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        self.activation = torch.nn.Sequential(torch.nn.Softsign())
        return self.activation(super().transform(hidden, micro_step, rank))


class GrowsATiedHead(training.Net):
    """Until it has a head it uses the first layer, which has the same weight."""

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        head = getattr(self, "head", self.layers[0])
        return head(super().transform(hidden, micro_step, rank))


def attach_head(engine: Any) -> None:
    if engine.global_steps == 1:
        engine.module.head = training.Layer(seed=9)
        engine.module.head.weight = engine.module.layers[0].weight


repro.case("inside forward", ranks=2)(partial(_custom.train, make_model=MakesItsOwnActivation))
repro.case("between steps, with a partitioned weight", ranks=2, when=PLAIN_DICTS)(
    partial(_custom.train, make_model=GrowsATiedHead, before_forward=attach_head)
)
repro.case("nothing attached", healthy=True)(_custom.train)
