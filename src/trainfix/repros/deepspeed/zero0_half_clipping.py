"""An fp16 pipeline without ZeRO whose gradients are clipped."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "a tied weight", Pipe(half=True, clip=0.05, tied=True))
add_case(repro, "no tied weight", Pipe(half=True, clip=0.05), healthy=True)
