"""Resume ZeRO-3 with a second copy of the weights in each pair of ranks."""

from functools import partial

import torch

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import Model
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def train(rank: Rank, job: Job, starts_blank: bool = False) -> str:
    """starts_blank: the resumed job builds its model with other values, even the frozen ones."""
    startup.join(rank)
    engine, done = _start(job), STEPS // 2 if job.resume else 0
    if job.resume:
        driver.advance(engine, rank, job, range(done))
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = (
            _start(job._replace(weights="plain"), partial(_blank, job))
            if starts_blank
            else _start(job)
        )
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    driver.advance(engine, rank, job, range(done, STEPS))
    return driver.check(engine.module, engine.optimizer, job)


def _blank(job: Job) -> Model:
    model = Model(job)
    for weight in model.parameters():
        torch.nn.init.zeros_(weight)
    return model


_start = partial(driver.start, zero_hpz_partition_size=2)
FRESH = deepspeed_job(stage=3, ranks=2)
RESUMED = FRESH._replace(resume="step")
repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.10.0"))
case("a resume")(partial(train, job=RESUMED))
case("a frozen layer")(partial(train, job=RESUMED._replace(weights="frozen"), starts_blank=True))
case("no resume", healthy=True)(partial(train, job=FRESH))
