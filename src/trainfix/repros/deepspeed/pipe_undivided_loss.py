"""A pipeline with several micro-batches a step."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "without ZeRO", Pipe(micro_batches=4))
add_case(repro, "ZeRO-1", Pipe(stage=1, micro_batches=2))
add_case(repro, "one micro-batch", Pipe(stage=1), healthy=True)
