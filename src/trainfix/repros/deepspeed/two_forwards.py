"""One loss from the forward calls of two micro-batches, as a siamese model or DPO makes."""

from functools import partial

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def train(rank: Rank, job: Job, by_engine: range = range(0)) -> str:
    """`by_engine` are the steps that call `engine.backward`."""
    startup.join(rank)
    engine = driver.start(job, models.Net)
    for step in range(STEPS):
        loss = (engine(2 * step, rank.number) + engine(2 * step + 1, rank.number)) / 2
        if step in by_engine:
            engine.backward(loss)
        else:
            loss.backward()
        engine.step()
    return driver.check(engine.module, engine.optimizer, job._replace(accumulation=2), models.Net)


repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.18.3"))
case("ZeRO-2 with offload")(partial(train, job=STOCK._replace(offload=True)))
case("ZeRO-3")(partial(train, job=STOCK._replace(stage=3)))
case("ZeRO-1 with offload")(partial(train, job=STOCK._replace(stage=1, offload=True)))
case("after engine.backward")(partial(train, job=STOCK._replace(stage=1), by_engine=range(1)))
case("engine.backward", healthy=True)(partial(train, job=STOCK, by_engine=range(STEPS)))
