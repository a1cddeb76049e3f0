"""ZeRO-3 with a second copy of the weights in each pair of ranks, which must be read."""

from functools import partial

import torch

from trainfix.repros.jobs.deepspeed import driver, optimizers, startup
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import loss_of, model_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def train(rank: Rank, job: Job, releases_weights: bool = False) -> str:
    """releases_weights: between forward and backward, as a large model does."""
    startup.join(rank)
    model, config = model_of(job, None), driver.config_of(job)
    config["zero_optimization"]["zero_hpz_partition_size"] = 2
    if releases_weights:
        config["zero_optimization"]["stage3_max_reuse_distance"] = 0
    optimizer = optimizers.optimizer_of(model, job)
    with optimizers.starting_up(optimizer, job):
        engine = startup.initialize(model, config, optimizer=optimizer)
    driver.advance(engine, rank, job, range(STEPS))
    if releases_weights:
        engine.eval()
        loss = partial(loss_of(model, engine), 0, rank.number)
        with torch.no_grad():
            evaluated = loss()
        require(evaluated.equal(loss().detach()), "it evaluates other weights under `no_grad`")
    return driver.check(model, engine.optimizer, job)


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
