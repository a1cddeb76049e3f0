"""A pipeline whose layers return a tensor, and another that is computed from it."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "three micro-batches", Pipe(stage=1, tuples=True, micro_batches=3))
add_case(repro, "one micro-batch", Pipe(stage=1, tuples=True), healthy=True)
