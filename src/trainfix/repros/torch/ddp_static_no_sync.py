"""Accumulate under `no_sync` with a static graph, against one process on every rank's batches."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

STEPS = 3


class OneUnused(models.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        return self.layers[3](self.layers[0](self.layers[1](self.layers[0](hidden))))


def sgd(model: torch.nn.Module) -> Any:
    return torch.optim.SGD(model.parameters(), lr=0.5)


def train(
    rank: Rank, accumulation: int, net: Any = models.Net, one_backward: bool = False, **how: Any
) -> str:
    join_ranks(rank)
    model, plain, alone = net().to(rank.device), net(), net().to(rank.device)
    ddp = torch.nn.parallel.DistributedDataParallel(model, static_graph=True, **how)
    optimizer, losses = sgd(model), []
    (alone(0, rank.number) / accumulation).backward()
    for micro_step in range(STEPS * accumulation):
        is_last = (micro_step + 1) % accumulation == 0
        with contextlib.nullcontext() if is_last else ddp.no_sync():
            losses.append(ddp(micro_step, rank.number) / accumulation)
            if one_backward:
                with torch.no_grad():  # so that the last forward is not the one that syncs
                    ddp(micro_step, rank.number)
            if is_last or not one_backward:
                torch.stack(losses).sum().backward()
                losses.clear()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()
        elif micro_step == 0 and not one_backward:
            require(gradients(model) == gradients(alone), "`no_sync` mixed the ranks' gradients")
    got, start = training.weights_of(model), training.weights_of(plain)
    want = training.train_plainly(
        plain, sgd(plain).step, training.numbered(STEPS, rank.world_size, accumulation)
    )
    training.require_same_update(got, want, start, training.TOLERANCES[torch.float32])
    return training.digest(got)


def gradients(model: torch.nn.Module) -> list[Any]:
    return [
        None if parameter.grad is None else parameter.grad.tolist()
        for parameter in model.parameters()
    ]


repro = Reproducer(lambda: sgd(models.Net()))  # the first optimizer imports the compiler
case = partial(repro.case, ranks=2, when=releases("torch", since="2.1"))
case("two micro-batches")(partial(train, accumulation=2))
case("four, with bucket views and an unused layer")(
    partial(train, accumulation=4, net=OneUnused, gradient_as_bucket_view=True)
)
case("one backward through both forwards", healthy=True)(
    partial(train, accumulation=2, one_backward=True)
)
