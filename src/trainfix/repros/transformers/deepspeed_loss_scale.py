"""Trainer with DeepSpeed and gradient accumulation, on both kinds of loss."""

from __future__ import annotations

from functools import partial

from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(trainer_deepspeed.prepare)
case = partial(trainer_deepspeed.add_case, repro)
trainer_divides = releases("transformers", since="4.48").covers_installed()

case("a loss over all micro-batches", zero_job(ranks=2, accumulation=2))
case("a mean loss", zero_job(accumulation=3, model="gpt2"), healthy=not trainer_divides)
case("no accumulation", zero_job(), healthy=True)
