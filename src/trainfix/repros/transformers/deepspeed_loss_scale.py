"""Trainer with DeepSpeed and gradient accumulation, on both kinds of loss."""

from __future__ import annotations

from functools import partial

from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare_with_deepspeed)
ZERO2, train = STOCK._replace(stage=2), _trainer.train_with_deepspeed
trainer_divides = releases("transformers", since="4.48").covers_installed()

repro.case("a loss over all micro-batches", ranks=2)(
    partial(train, job=ZERO2._replace(accumulation=2))
)
repro.case("a mean loss", healthy=not trainer_divides)(
    partial(train, job=ZERO2._replace(ranks=1, accumulation=3), make_model=_trainer.gpt2)
)
repro.case("no accumulation", healthy=True)(partial(train, job=ZERO2._replace(ranks=1)))
