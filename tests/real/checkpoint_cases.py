"""Write a checkpoint into $WRITE_TO, and read the one that another run left in $READ_FROM.

Each case returns a digest of the engine's state, as written and as read.
"""

import json
import os
from functools import partial
from pathlib import Path

from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)


def state_of(engine):
    optimizer = engine.basic_optimizer
    buffers = [state["momentum_buffer"] for state in optimizer.state.values() if state]
    return {
        "weights": training.digest(startup.full_weights(engine.module)),
        "momentum": sorted(training.digest({"": buffer}) for buffer in buffers),
        "rates": [group["lr"] for group in optimizer.param_groups],
        "schedule": engine.lr_scheduler and engine.lr_scheduler.state_dict(),
    }


def exchange(rank, job, number):
    startup.join(rank)
    states = {}
    if "READ_FROM" in os.environ:
        engine = driver.start(job)
        engine.load_checkpoint(str(Path(os.environ["READ_FROM"], str(number))))
        states["read"] = state_of(engine)
        driver.advance(engine, rank, job, range(2, 3))
    if "WRITE_TO" in os.environ:
        engine = driver.start(job)
        driver.advance(engine, rank, job, range(2))
        engine.save_checkpoint(str(Path(os.environ["WRITE_TO"], str(number))))
        states["written"] = state_of(engine)
    return states


for number, row in enumerate(json.loads(os.environ["JOBS"])):
    repro.case(str(number), ranks=2)(partial(exchange, job=Job(*row), number=number))
