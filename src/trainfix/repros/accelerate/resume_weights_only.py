"""Resume accelerate's own loop from `save_state`, with batches drawn from every generator."""

from __future__ import annotations

import importlib
import random
from typing import Any

import numpy
import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(lambda: importlib.import_module("accelerate"))


def start(rank: Rank) -> tuple[Any, Any, Any]:
    accelerator, model = new_accelerator(rank), models.Net()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.05))
    return accelerator, model, optimizer


def train(accelerator: Any, model: Any, optimizer: Any) -> str:
    for _ in range(2):
        drawn = random.randrange(99) + numpy.random.randint(99) + int(torch.randint(99, ()))
        drawn += int(torch.randint(99, (), device=accelerator.device))
        optimizer.zero_grad()
        accelerator.backward(model(drawn, 0))
        optimizer.step()
    return training.digest(training.weights_of(model))


@repro.case("train from the start", healthy=True)
def save_half_way(rank: Rank) -> str:
    importlib.import_module("accelerate.utils").set_seed(0)
    run = start(rank)
    train(*run)
    run[0].save_state(str(rank.scratch / "half"))
    return train(*run)


@repro.case("resume")
def resume(rank: Rank) -> None:
    unbroken = save_half_way(rank)
    run = start(rank)
    run[0].load_state(str(rank.scratch / "half"))
    require(train(*run) == unbroken, "the resumed run differs")
