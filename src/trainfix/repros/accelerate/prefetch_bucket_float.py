"""`prepare` under ZeRO-3, with a hidden size of 8: nine tenths of its square is 57.6."""

from __future__ import annotations

from functools import partial

from trainfix.repros.accelerate import _loop
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_loop.prepare)
zero3 = partial(_loop.train, stage=3)

repro.case('"auto"', ranks=2)(partial(zero3, stage3_prefetch_bucket_size="auto"))
repro.case("a number", healthy=True)(partial(zero3, stage3_prefetch_bucket_size=100))
