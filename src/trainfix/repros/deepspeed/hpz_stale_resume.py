"""Resume ZeRO-3 with a second copy of the weights in each pair of ranks."""

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.deepspeed import driver, optimizers, startup
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import model_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def train(rank: Rank, job: Job, starts_blank: bool = False) -> str:
    """starts_blank: the resumed job builds its model with other values, even the frozen ones."""
    startup.join(rank)
    engine, done = _new_engine(job), STEPS // 2 if job.resume else 0
    if job.resume:
        driver.advance(engine, rank, job, range(done))
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = _new_engine(job, starts_blank)
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    driver.advance(engine, rank, job, range(done, STEPS))
    return driver.check(engine.module, engine.optimizer, job)


def _new_engine(job: Job, blank: bool = False) -> Any:
    model, config = model_of(job, None), driver.config_of(job)
    for weight in model.parameters() if blank else ():
        torch.nn.init.zeros_(weight)
    config["zero_optimization"]["zero_hpz_partition_size"] = 2
    optimizer = optimizers.optimizer_of(model, job)
    with optimizers.starting_up(optimizer, job):
        return startup.initialize(model, config, optimizer=optimizer)


FRESH = deepspeed_job(stage=3, ranks=2)
RESUMED = FRESH._replace(resume="step")
repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.10.0"))
case("a resume")(partial(train, job=RESUMED))
case("a frozen layer")(partial(train, job=RESUMED._replace(weights="frozen"), starts_blank=True))
case("no resume", healthy=True)(partial(train, job=FRESH))
