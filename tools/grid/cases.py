"""The grid as a reproducer. It is imported in the stack under test."""

import json
import os

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
for row in json.loads(os.environ["GRID_SETUPS"]):
    driver.add_case(repro, Job(*row), seconds=float(os.environ["GRID_SECONDS"]))
