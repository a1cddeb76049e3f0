"""ZeRO-3 with a second copy of the weights in each pair of ranks, which must be read."""

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import loss_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def train(rank: Rank, job: Job, releases_weights: bool = False) -> str:
    """releases_weights: between forward and backward, as a large model does."""
    startup.join(rank)
    options: dict[str, Any] = {"stage3_max_reuse_distance": 0} if releases_weights else {}
    engine = driver.start(job, zero_hpz_partition_size=2, **options)
    driver.advance(engine, rank, job, range(STEPS))
    if releases_weights:
        engine.eval()
        loss = partial(loss_of(engine.module, engine), 0, rank.number)
        with torch.no_grad():
            evaluated = loss()
        require(evaluated.equal(loss().detach()), "it evaluates other weights under `no_grad`")
    return driver.check(engine.module, engine.optimizer, job)


PAIR = deepspeed_job(stage=3, ranks=2)
repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.10.0"))
case("a weight that does not divide among the ranks", ranks=4)(
    partial(train, job=PAIR._replace(ranks=4, accumulation=2))
)
case("weights that are gathered again for backward", ranks=4)(
    partial(train, job=PAIR._replace(ranks=4), releases_weights=True)
)
case("one pair", healthy=True)(partial(train, job=PAIR))
