"""ZeRO-1 in fp16, where one step overflows in a single rank's partition."""

from functools import partial

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer

JOB = STOCK._replace(stage=1, precision="fp16")


def train(rank: Rank, layers: int, waits: bool = False) -> str:
    """The first `layers` overflow in the second step. waits: at a barrier after each step."""
    startup.join(rank)
    engine = driver.start(JOB, models.Net)
    rank.must_end_within(10)
    for step in range(STEPS):
        weights = list(engine.module.parameters())[: layers if step == 1 else 0]
        hooks = [weight.register_hook(lambda grad: grad + float("inf")) for weight in weights]
        driver.advance(engine, rank, JOB, range(step, step + 1))
        for hook in hooks:
            hook.remove()
        if waits:
            torch.distributed.barrier()
    torch.distributed.barrier()
    return driver.check(engine.module, engine.optimizer, JOB._replace(overflow=True), models.Net)


repro = Reproducer(startup.prepare)
repro.case("in one layer", ranks=2)(partial(train, layers=1))
repro.case("in one layer, before a barrier", ranks=2)(partial(train, layers=1, waits=True))
repro.case("in every layer", ranks=2, healthy=True)(partial(train, layers=4))
