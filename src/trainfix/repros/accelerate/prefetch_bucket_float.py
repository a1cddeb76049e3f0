"""`prepare` under ZeRO-3, with a hidden size of 8: nine tenths of its square is 57.6."""

from __future__ import annotations

from functools import partial

from trainfix.repros.jobs import accelerate_deepspeed
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(accelerate_deepspeed.prepare)
AUTO = STOCK._replace(stage=3, prefetch="auto")
NUMBER = STOCK._replace(stage=3, ranks=1, prefetch=100)

repro.case('"auto"', ranks=2)(partial(accelerate_deepspeed.train, job=AUTO))
repro.case("a number", healthy=True)(partial(accelerate_deepspeed.train, job=NUMBER))
