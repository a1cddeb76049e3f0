"""MiCS on two replicas, with a layer that only a step's first micro-batch uses."""

from functools import partial

import torch

from trainfix.repros.deepspeed._mics import train
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, releases


class Skipping(models.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        for number, layer in enumerate(self.layers):
            hidden = hidden if number == 1 and micro_step % 2 else layer(hidden)
        return hidden


repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.14.1"))
case("the last micro-batch skips a layer")(partial(train, kind=Skipping))
case("every layer is used", healthy=True)(partial(train, kind=models.Net))
