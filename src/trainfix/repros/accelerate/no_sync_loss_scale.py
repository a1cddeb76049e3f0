"""`accumulate` under the ZeRO stages that take `no_sync`."""

from __future__ import annotations

from functools import partial

from trainfix.repros.jobs import accelerate_deepspeed
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(accelerate_deepspeed.prepare)
for stage in (0, 1):
    job = STOCK._replace(stage=stage, accumulation=3)
    repro.case(f"ZeRO-{stage}", ranks=2)(partial(accelerate_deepspeed.train, job=job))
repro.case("no accumulation", ranks=2, healthy=True)(
    partial(accelerate_deepspeed.train, job=STOCK._replace(stage=1))
)
