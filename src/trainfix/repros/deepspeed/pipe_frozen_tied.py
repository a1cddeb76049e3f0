"""A pipeline whose first and last layers share a weight."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "frozen", Pipe(tied=True, frozen=True))
add_case(repro, "frozen, under ZeRO-1", Pipe(stage=1, tied=True, frozen=True))
add_case(repro, "trained", Pipe(tied=True), healthy=True)
