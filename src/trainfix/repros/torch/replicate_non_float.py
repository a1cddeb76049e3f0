"""Train through DataParallel and single-process DDP on two GPUs, against the bare module."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from torch import nn

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

WIDTH, DEVICES = models.WIDTH, [0, 1]
# 1.5.0 cannot run DDP on several devices in one process with any model.
DDP_WORKS = releases("torch", fixed="1.5.0") | releases("torch", since="1.5.1")
repro = Reproducer()


def frozen(values: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(values, requires_grad=False)


class Quantized(nn.Module):
    def __init__(self, mask_type: torch.dtype) -> None:
        super().__init__()
        self.order = frozen(torch.arange(WIDTH).flip(0))
        self.layer = models.Layer(seed=0)
        self.layer.order = self.order  # tied
        self.mask = frozen((torch.arange(WIDTH) % 3 > 0).to(mask_type))
        self.odd = frozen(torch.tensor([2**53 + 1]))  # no float holds it
        self.scale = frozen(torch.tensor([0.5]))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        require(self.order is self.layer.order, "a replica lost a tie")
        require(not self.scale.requires_grad, "a replica thawed a frozen weight")
        hidden = self.layer(inputs)[:, self.order] * self.mask.float() * self.scale
        return hidden * (self.odd - 2**53).float()


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.rnn = nn.GRU(WIDTH, WIDTH)
        self.layer = models.Layer(seed=0)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        steps = inputs.unsqueeze(0)
        return self.layer(self.rnn(steps, torch.ones_like(steps))[0][0])


def data_parallel(rank: Rank, model: nn.Module) -> nn.Module:
    return nn.DataParallel(model, DEVICES)


def distributed(rank: Rank, model: nn.Module) -> nn.Module:
    join_ranks(rank)
    return nn.parallel.DistributedDataParallel(model, DEVICES)


def train(rank: Rank, wrap: Callable[..., nn.Module], make: Callable[[], nn.Module]) -> str:
    model, plain = make().cuda(), make().cuda()
    for module in (wrap(rank, model), plain):
        optimizer = torch.optim.SGD(
            [parameter for parameter in module.parameters() if parameter.requires_grad], 0.1
        )
        for step in range(3):
            inputs, targets = models.batch(step, 0).cuda()
            optimizer.zero_grad()
            (module(inputs) - targets).pow(2).mean().backward()
            optimizer.step()
    got = training.weights_of(model)
    training.require_close(got, training.weights_of(plain), 1e-4)
    return training.digest(got)


def case(name: str, wrap: Any, make: Any, **options: Any) -> None:
    repro.case(name, gpus=len(DEVICES), **options)(partial(train, wrap=wrap, make=make))


case("DataParallel, integer and bool parameters", data_parallel, partial(Quantized, torch.bool))
case("DDP, integer parameters", distributed, partial(Quantized, torch.uint8), when=DDP_WORKS)
case("DataParallel, a GRU", data_parallel, Recurrent)
case("DataParallel, floats only", data_parallel, partial(models.Layer, seed=0), healthy=True)


@repro.case("DataParallel, a GRU that is only evaluated", gpus=len(DEVICES), healthy=True)
def evaluate(rank: Rank) -> str:
    model, inputs = Recurrent().cuda(), models.batch(0, 0).cuda()[0]
    with torch.no_grad():
        got, want = ({"output": module(inputs)} for module in (data_parallel(rank, model), model))
    training.require_close(got, want, 1e-5)
    return training.digest(got)
