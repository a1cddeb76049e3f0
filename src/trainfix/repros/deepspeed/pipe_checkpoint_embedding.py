"""A pipeline with activation checkpoints, whose input is token ids."""

from trainfix.repros.deepspeed._pipeline import Pipe, add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "an embedding", Pipe(tokens=True, interval=1))
add_case(repro, "a frozen embedding", Pipe(tokens=True, interval=1, frozen=True))
add_case(repro, "the only checkpoint", Pipe(tokens=True, interval=1, first_only=True))
add_case(repro, "no checkpoints", Pipe(tokens=True), healthy=True)
