"""Train with Muon from the config, and compare with its published rule on the singular values."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _eager
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, masters, startup
from trainfix.repros.jobs.job import STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

STEPS, RATE, MOMENTUM, ROWS = 2, 0.01, 0.9, 64
# DeepSpeed iterates in half precision, where the reference is exact.
TOLERANCE = 0.1


class Stack(torch.nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(models.Layer(seed) for seed in range(depth))

    def forward(self, micro_step: int, rank: int) -> torch.Tensor:
        """The layers work side by side on many rows, so that each gradient has full rank."""
        generator = torch.Generator().manual_seed(16 * micro_step + rank)
        rows = torch.randn(2, ROWS, models.WIDTH, generator=generator)
        inputs, targets = rows.to(next(self.parameters()).device)
        return torch.stack([(layer(inputs) - targets).pow(2).mean() for layer in self.layers]).sum()


def add_case(repro: Reproducer, name: str, stage: int, depth: int, healthy: bool = False) -> None:
    """On two ranks, an odd number of layers leaves one of them split."""
    declare = repro.case(name, ranks=2, healthy=healthy, when=releases("deepspeed", since="0.17.6"))
    declare(partial(train, job=STOCK._replace(stage=stage), depth=depth))


def start(rank: Rank, job: Job, depth: int, **zero: object) -> Any:
    startup.join(rank)
    _eager.never_compile()
    model = Stack(depth)
    for weight in model.parameters():
        vars(weight)["use_muon"] = True  # the first release leaves this to the user
    optimizer = {"type": "Muon", "params": {"lr": RATE, "momentum": MOMENTUM, "weight_decay": 0.0}}
    config = {**driver.config_of(job), "optimizer": optimizer}
    config["zero_optimization"].update(zero)
    return startup.initialize(model, config, model_parameters=list(model.parameters()))


def train(rank: Rank, job: Job, depth: int) -> str:
    engine = start(rank, job, depth)
    driver.advance(engine, rank, job, range(STEPS))
    return check(engine, job, depth)


def check(engine: Any, job: Job, depth: int) -> str:
    got = masters.master_weights(engine.module, engine.optimizer)
    first = training.weights_of(Stack(depth))
    training.require_same_update(got, _trained_plainly(job, depth), first, TOLERANCE)
    return training.digest(got)


def _trained_plainly(job: Job, depth: int) -> training.Weights:
    model = Stack(depth)
    averages = [torch.zeros_like(weight) for weight in model.parameters()]

    def step() -> None:
        for weight, average in zip(model.parameters(), averages):
            assert weight.grad is not None
            average.lerp_(weight.grad, 1 - MOMENTUM)
            left, values, right = torch.linalg.svd(weight.grad.lerp(average, MOMENTUM))
            values = values / values.norm()
            for _ in range(5):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            weight.data -= RATE * (left * values) @ right

    return training.train_plainly(
        model, step, training.numbered(STEPS, job.ranks, job.accumulation)
    )
