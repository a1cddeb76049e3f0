"""A pipeline without ZeRO."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "float32", Pipe(micro_batches=2))
add_case(repro, "fp16", Pipe(half=True))
add_case(repro, "ZeRO-1", Pipe(stage=1), healthy=True)
