"""ZeRO's grid as a reproducer. It is imported in the stack under test."""

import os

from tools.grid import choosing
from tools.grid.zero.jobs import jobs
from trainfix.core import locate
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.kit.reproducer import Reproducer

SECONDS = 60  # a case takes about one
RELEASE = str(locate.versions(["deepspeed"])["deepspeed"])

repro = Reproducer(startup.prepare)
named = {str(job): job for job in jobs(RELEASE, int(os.environ["GRID_SEED"]))}
for name in choosing.wanted(named):
    driver.add_case(repro, named[name], seconds=SECONDS)
