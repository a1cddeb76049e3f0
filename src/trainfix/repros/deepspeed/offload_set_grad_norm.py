"""A loop that scales its gradients by hand, before an offloaded optimizer clips them."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, optimizers, startup
from trainfix.repros.jobs.job import CLIP_NORM, STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

SETS_GRADIENTS = releases("deepspeed", since="0.15.3")


def scale_and_step(rank: Rank, job: Job, factor: float) -> str:
    deepspeed = startup.join(rank)
    engine, plain = driver.start(job, models.Net), models.Net()
    model = engine.module
    engine.backward(engine(0, rank.number))
    for weight in model.parameters():
        gradient = deepspeed.utils.safe_get_full_grad(weight)
        deepspeed.utils.safe_set_full_grad(weight, gradient * factor)
    engine.step()

    got, first = startup.full_weights(model), training.weights_of(plain)
    step = training.plain_step(optimizers.optimizer_of(plain, job), clip_norm=CLIP_NORM)
    windows = training.numbered(1, rank.world_size)
    want = training.train_plainly(plain, step, windows, lambda batch: plain(*batch) * factor)
    training.require_same_update(got, want, first, training.TOLERANCES[torch.float32])
    return training.digest(got)


repro = Reproducer(startup.prepare)
for stage, factor in ((2, 4.0), (3, 4.0), (2, 1.0)):
    job = STOCK._replace(stage=stage, offload=True, clipping=True)
    name = f"stage={stage}, gradients times {factor}"
    declare = repro.case(name, ranks=2, healthy=factor == 1, when=SETS_GRADIENTS)
    declare(partial(scale_and_step, job=job, factor=factor))
