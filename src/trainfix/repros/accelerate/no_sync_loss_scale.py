"""`accumulate` under the ZeRO stages that take `no_sync`."""

from __future__ import annotations

from functools import partial

from trainfix.repros.accelerate import _loop
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_loop.prepare)
for stage in (0, 1):
    job = STOCK._replace(stage=stage, accumulation=3)
    repro.case(f"ZeRO-{stage}", ranks=2)(partial(_loop.train, job=job))
repro.case("no accumulation", ranks=2, healthy=True)(
    partial(_loop.train, job=STOCK._replace(stage=1))
)
