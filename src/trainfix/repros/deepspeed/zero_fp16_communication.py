"""A float32 model under ZeRO, whose gradients are too small for fp16."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

SMALL = 2.0**-24
# Earlier releases may refuse a model of a type that the config lacks. Later ones send float32.
ANY_TYPE = releases("deepspeed", since="0.7.3", fixed="0.9.0")


def train(rank: Rank, job: Job) -> str:
    startup.join(rank)
    model, plain = models.Net(), models.Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5 / SMALL)
    engine = startup.initialize(model, driver.config_of(job), optimizer=optimizer)
    for step in range(STEPS):
        engine.backward(engine(step, rank.number) * SMALL)
        engine.step()
    got, first = startup.full_weights(model), training.weights_of(plain)
    step_plainly = torch.optim.SGD(plain.parameters(), lr=0.5).step
    want = training.train_plainly(plain, step_plainly, training.numbered(STEPS, rank.world_size))
    training.require_same_update(got, want, first, training.TOLERANCES[torch.float32])
    return training.digest(got)


repro = Reproducer(startup.prepare)
for stage, contiguous, since in (
    (1, None, "0.4.0"),
    (2, False, "0.4.0"),
    (2, True, "0.4.0"),
    (3, None, "0.6.4"),
    (0, None, "0.4.0"),
):
    case = repro.case(
        f"stage={stage} contiguous={contiguous}",
        ranks=2,
        healthy=not stage,
        when=releases("deepspeed", since=since),
    )
    case(partial(train, job=STOCK._replace(stage=stage, contiguous=contiguous)))


@repro.case("a model that the script cast to fp16", ranks=2, healthy=True, when=ANY_TYPE)
def train_in_half(rank: Rank) -> str:
    startup.join(rank)
    engine = driver.start(STOCK, lambda: models.Net().half())
    driver.advance(engine, rank, STOCK, range(STEPS))
    sent = engine.optimizer.communication_data_type
    require(sent == torch.half, f"fp16 gradients were sent as {sent}")
    return training.digest(startup.full_weights(engine.module))
