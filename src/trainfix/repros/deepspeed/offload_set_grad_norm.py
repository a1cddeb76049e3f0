"""A loop that scales its gradients by hand, before an offloaded optimizer clips them."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import CLIP_NORM, STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

SETS_GRADIENTS = releases("deepspeed", since="0.15.3")


def scale_and_step(rank: Rank, job: Job, factor: float) -> str:
    deepspeed = startup.join(rank)
    model, plain = models.Net(), models.Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    engine = startup.initialize(model, driver.config_of(job), optimizer=optimizer)
    engine.backward(engine(0, rank.number))
    for weight in model.parameters():
        gradient = deepspeed.utils.safe_get_full_grad(weight)
        deepspeed.utils.safe_set_full_grad(weight, gradient * factor)
    engine.step()

    def step_plainly() -> None:
        for weight in plain.parameters():
            weight.grad *= factor
        torch.nn.utils.clip_grad_norm_(plain.parameters(), CLIP_NORM)
        torch.optim.SGD(plain.parameters(), lr=0.5).step()

    got, first = startup.full_weights(model), training.weights_of(plain)
    want = training.train_plainly(plain, step_plainly, training.numbered(1, rank.world_size))
    training.require_same_update(got, want, first, training.TOLERANCES[torch.float32])
    return training.digest(got)


repro = Reproducer(startup.prepare)
for stage, factor in ((2, 4.0), (3, 4.0), (2, 1.0)):
    job = STOCK._replace(stage=stage, offload=True, clipping=True)
    name = f"stage={stage}, gradients times {factor}"
    declare = repro.case(name, ranks=2, healthy=factor == 1, when=SETS_GRADIENTS)
    declare(partial(scale_and_step, job=job, factor=factor))
