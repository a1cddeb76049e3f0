"""Ranks use different layers. It is right to refuse, by name, with the weights untouched."""

from __future__ import annotations

from functools import partial

from trainfix.repros import routing
from trainfix.repros.deepspeed import _waiting
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import MakeModel
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.routing import ONE, OTHER

NAMES_PARAMETERS = releases("deepspeed", since="0.4.2")
repro = driver.reproducer(healthy=deepspeed_job(accumulation=2, weights="conditional"))


def refuses(
    rank: Rank,
    job: Job,
    make_model: MakeModel = None,
    before_forward: driver.Callback | None = None,
    sound_steps: int = 0,
) -> str | None:
    startup.join(rank)
    engine = driver.start(job, make_model)
    rank.must_end_within(40)
    train = partial(driver.advance, engine, rank, job, range(STEPS), before_forward)
    if routing.is_refused(train, lambda: engine.global_steps, sound_steps):
        return None
    return driver.check(engine.module, engine.optimizer, job, make_model)


for stopped in (
    deepspeed_job(weights="swapped-by-rank"),
    deepspeed_job(weights="reordered-by-rank"),
    deepspeed_job(stage=3, weights="swapped-by-rank"),
):
    repro.case(str(stopped), ranks=stopped.ranks, when=able_to_run(stopped) & NAMES_PARAMETERS)(
        partial(refuses, job=stopped)
    )
# The oldest releases send pieces that differ in size here, so gloo aborts first: see the limits.
SAME_SIZES = releases("deepspeed", since="0.14.4")
repro.case("they part where all have gone both ways", ranks=2, when=SAME_SIZES)(
    partial(
        refuses,
        job=deepspeed_job(groups="one"),
        make_model=partial(routing.Routed, [ONE, OTHER, ONE], ONE, OTHER),
        sound_steps=3,
    )
)
_waiting.add_case(repro, stage=2, train=refuses)
