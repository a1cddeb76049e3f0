"""`torch.autograd.grad` of a loss with respect to the inputs, as a gradient penalty takes it."""

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK, deepspeed_job
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(startup.prepare)


@repro.case("with accumulation")
def slope(rank: Rank) -> None:
    def of(model: torch.nn.Module) -> training.Weights:
        inputs = models.batch(0, 0)[0].to(next(model.parameters()).device).requires_grad_()
        return {"inputs": torch.autograd.grad(model(inputs).pow(2).mean(), inputs)[0].cpu()}

    startup.join(rank)
    engine = driver.start(STOCK._replace(stage=1, accumulation=3), lambda: models.Layer(seed=0))
    training.require_close(of(engine), of(models.Layer(seed=0)), tolerance=1e-6)


driver.add_case(repro, deepspeed_job(stage=1, accumulation=3), healthy=True)
driver.add_case(repro, deepspeed_job(accumulation=3, loop="tensor"), healthy=True)
