"""One loss from two forward calls, under ZeRO-1 in bf16 with float32 accumulation."""

from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

JOB = STOCK._replace(stage=1, precision="bf16-fp32-sum")


class TwoTowers(models.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> Any:
        first = 2 * (micro_step % 2)
        return self.layers[first + 1](self.layers[first](hidden))


class Recomputed(models.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> Any:
        hidden = self.layers[0](hidden)
        for layer in list(self.layers)[1:]:
            hidden = checkpoint(layer, hidden, use_reentrant=True)
        return hidden


def train(rank: Rank, kind: "type[models.Net]") -> str:
    startup.join(rank)
    engine = driver.start(JOB, kind)
    for step in range(STEPS):
        engine.backward((engine(2 * step, rank.number) + engine(2 * step + 1, rank.number)) / 2)
        engine.step()
    return driver.check(engine.module, engine.optimizer, JOB._replace(accumulation=2), kind)


repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.18.3"))
case("two towers")(partial(train, kind=TwoTowers))
case("reentrant checkpoints")(partial(train, kind=Recomputed))
case("the same weights", healthy=True)(partial(train, kind=models.Net))
