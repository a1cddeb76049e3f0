"""A loop that runs a bad batch backward, and throws its gradient away with `zero_grad()`."""

import itertools
from functools import partial
from typing import Any

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import loss_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

BAD_BATCH, NAN = 99, float("nan")
ACCUMULATES = releases("deepspeed", fixed="0.17.6") | releases("deepspeed", since="0.18.3")


def drops_a_batch(rank: Rank, job: Job, factor: float, by: str, after: int = 2) -> str:
    startup.join(rank)
    engine = driver.start(job)
    clearer = {"engine": engine, "model": engine.module, "optimizer": engine.optimizer}[by]
    driver.advance(engine, rank, job, range(after))
    if job.loop == "manual":
        engine.set_gradient_accumulation_boundary(False)
    engine.backward(loss_of(engine.module, engine)(BAD_BATCH, rank.number) * factor)
    clearer.zero_grad()
    driver.advance(engine, rank, job, range(after, STEPS))
    return driver.check(engine.module, engine.optimizer, job)


def clears_by_habit(rank: Rank, job: Job) -> str:
    """Before every micro-batch, which ZeRO ignores."""
    return driver.train(rank, job, before_forward=lambda engine: engine.zero_grad())


def clears_before_each_step(rank: Rank, job: Job) -> str:
    """Which does nothing under ZeRO."""
    startup.join(rank)
    engine = driver.start(job)
    for step in range(STEPS):
        engine.backward(loss_of(engine.module, engine)(step, rank.number))
        engine.zero_grad()
        engine.step()
    return driver.check(engine.module, engine.optimizer, job)


def clears_out_of_step(rank: Rank, job: Job) -> str:
    """As a trainer does whose count of micro-batches has drifted from the engine's."""
    calls = itertools.count()

    def clear(engine: Any) -> None:
        if next(calls) in (0, 2, 3, 5):
            engine.module.zero_grad()

    return driver.train(rank, job, before_forward=clear)


repro = Reproducer(startup.prepare)
ZERO_2 = driver.OLD_ZERO2._replace(accumulation=2)
for job, factor, by in (
    (ZERO_2, 8.0, "optimizer"),
    (deepspeed_job(stage=1), NAN, "engine"),
    (deepspeed_job(accumulation=2, loop="manual"), NAN, "model"),
    (deepspeed_job(accumulation=2, offload=True), 8.0, "engine"),
    (deepspeed_job(stage=3, accumulation=2, loop="manual"), NAN, "engine"),
    (deepspeed_job(stage=3, accumulation=2, offload=True), 8.0, "model"),
):
    fits = None if job is ZERO_2 else able_to_run(job)
    declare = repro.case(f"{job}: loss * {factor}, {by}.zero_grad()", ranks=2, when=fits)
    declare(partial(drops_a_batch, job=job, factor=factor, by=by))

declare = repro.case("the very first batch", ranks=2)
declare(partial(drops_a_batch, job=ZERO_2, factor=8.0, by="engine", after=0))

declare = repro.case("zero_grad() out of habit", ranks=2, healthy=True, when=ACCUMULATES)
declare(partial(clears_by_habit, job=ZERO_2))
declare = repro.case("zero_grad() before every engine.step()", ranks=2, healthy=True)
declare(partial(clears_before_each_step, job=driver.OLD_ZERO2))
MARKED = deepspeed_job(stage=3, accumulation=2, loop="manual")
declare = repro.case("zero_grad() out of step", ranks=2, healthy=True, when=able_to_run(MARKED))
declare(partial(clears_out_of_step, job=MARKED))
