"""ZeRO-1 with its optimizer on the CPU."""

from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._engine import add_named
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.kit.reproducer import Reproducer

OFFLOADED = Setup(stage=1, offload=True)

repro = Reproducer(_start.prepare)
add_named(repro, "ZeRO-1", OFFLOADED)
add_named(repro, "accumulated and clipped", OFFLOADED._replace(accumulation=2, clipping=True))
add_named(repro, "ZeRO-2", OFFLOADED._replace(stage=2), healthy=True)
