"""The rows, model and optimizer that Lightning and plain PyTorch both train."""

from __future__ import annotations

import random
from typing import Any

import numpy
import torch

from tools.grid.lightning.setups import Setup
from trainfix.repros.jobs.models import WIDTH

CLIP_NORM = 0.1  # below every gradient norm of these runs


class Rows(torch.utils.data.Dataset):
    """Each is its number, and a draw from each generator, which the loss does not use."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> Any:
        limit = 2**62
        draws = [
            int(torch.randint(limit, ())),
            int(numpy.random.randint(limit, dtype="int64")),
            random.randrange(limit),
        ]
        return number, torch.tensor(draws)


def new_network() -> Any:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, WIDTH, dtype=torch.float32) for _ in range(2)]
    return torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1])


def loss_of(network: Any, numbers: Any) -> Any:
    seeded = (torch.Generator().manual_seed(int(number)) for number in numbers)
    rows = [torch.randn(2, WIDTH, generator=generator, dtype=torch.float32) for generator in seeded]
    inputs, targets = torch.stack(rows, dim=1).to(network[0].weight.dtype)
    return (network(inputs) - targets).pow(2).mean()


def optimizer_and_scheduler(network: Any, setup: Setup) -> tuple[Any, Any]:
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.5)
    schedulers = torch.optim.lr_scheduler
    if setup.scheduler == "plateau":
        return optimizer, schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    return optimizer, schedulers.ExponentialLR(optimizer, 1 if setup.scheduler == "none" else 0.8)
