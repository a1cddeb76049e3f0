"""`torch.autograd.grad` of a loss with respect to the inputs, as a gradient penalty takes it."""

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STOCK, Setup
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(_start.prepare)


@repro.case("with accumulation")
def slope(rank: Rank) -> None:
    def of(model: torch.nn.Module) -> training.Weights:
        inputs = training.batch(0, 0)[0].to(next(model.parameters()).device).requires_grad_()
        return {"inputs": torch.autograd.grad(model(inputs).pow(2).mean(), inputs)[0].cpu()}

    _start.join(rank)
    model = training.Layer(seed=0)
    config = _engine.config_of(STOCK._replace(stage=1, accumulation=3))
    engine = _start.initialize(model, config, optimizer=torch.optim.SGD(model.parameters(), lr=0.5))
    training.require_close(of(engine), of(training.Layer(seed=0)), tolerance=1e-6)


_engine.add_case(repro, Setup(stage=1, accumulation=3), healthy=True)
_engine.add_case(repro, Setup(accumulation=3, loop="tensor"), healthy=True)
