"""Trainer under ZeRO-3, with a hidden size of 8: nine tenths of its square is 57.6."""

from __future__ import annotations

from functools import partial

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare_with_deepspeed)
zero3 = partial(_trainer.train_with_deepspeed, stage=3)

repro.case('"auto"', ranks=2)(partial(zero3, stage3_prefetch_bucket_size="auto"))
repro.case("a number", healthy=True)(partial(zero3, stage3_prefetch_bucket_size=100))
