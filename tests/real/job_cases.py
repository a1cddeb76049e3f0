"""The DeepSpeed jobs in $JOBS, each held to plain PyTorch."""

import json
import os

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
for row in json.loads(os.environ["JOBS"]):
    driver.add_case(repro, Job(*row), seconds=60)
