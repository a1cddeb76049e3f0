"""A float32 pipeline whose gradients are clipped."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "clipped", Pipe(clip=0.05))
add_case(repro, "clipped, with a tied weight", Pipe(clip=0.05, tied=True))
add_case(repro, "under the limit", Pipe(clip=100.0), healthy=True)
