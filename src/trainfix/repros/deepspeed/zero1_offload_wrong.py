"""ZeRO-1 with its optimizer on the CPU."""

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer

OFFLOADED = deepspeed_job(stage=1, offload=True)

repro = Reproducer(startup.prepare)
add_named(repro, "ZeRO-1", OFFLOADED)
add_named(repro, "accumulated and clipped", OFFLOADED._replace(accumulation=2, clipping=True))
add_named(repro, "ZeRO-2", OFFLOADED._replace(stage=2), healthy=True)
