"""Plain ZeRO training. One rank, because old gloo lacks a collective that DeepSpeed needs."""

from __future__ import annotations

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import STOCK, deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
FLOAT32_ZERO = able_to_run(deepspeed_job())
GLOO_GATHERS = releases("torch", since="2.3")


def with_idle_weights() -> models.Net:
    """The count must leave out a frozen weight and an unused one."""
    model = models.Net()
    model.layers[1].requires_grad_(False)
    model.unused = models.Layer(seed=9)
    return model


for stage, when in ((1, FLOAT32_ZERO), (2, FLOAT32_ZERO), (3, GLOO_GATHERS)):
    job = STOCK._replace(stage=stage, ranks=1, accumulation=2)
    add_named(repro, f"ZeRO-{stage}", job, with_idle_weights, when=when)
add_named(repro, "without ZeRO", STOCK._replace(stage=0, ranks=1), healthy=True)
