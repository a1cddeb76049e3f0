"""Trainer under ZeRO-3, with a hidden size of 16: nine tenths of its square is 230.4."""

from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(trainer_deepspeed.prepare)
trainer_deepspeed.add_case(repro, '"auto"', zero_job(stage=3, ranks=2, prefetch="auto"))
trainer_deepspeed.add_case(repro, "a number", zero_job(stage=3, prefetch=100), healthy=True)
