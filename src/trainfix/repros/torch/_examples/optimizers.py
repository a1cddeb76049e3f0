from __future__ import annotations

import contextlib
import math
import tempfile
from typing import Any, Iterator

import torch
from torch import distributed

from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.torch._examples import examples


def prepare() -> None:
    """The first optimizer imports much of torch."""
    torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1.0)


def stepped(name: str, **options: Any) -> float:
    """A weight of 1 after one step on a gradient of 2."""
    weight = torch.ones(1, requires_grad=True)
    optimizer = getattr(torch.optim, name)([weight], lr=0.01, **options)
    (2 * weight).sum().backward()
    optimizer.step()
    return round(float(weight.item()), 4)


def declare(name: str, option: str, value: object, weight: float) -> None:
    @examples.of(f"{name}({option}=)", gives=weight)
    def with_option(rank: Rank) -> float:
        return stepped(name, **{option: value})


declare("Adam", "foreach", True, 0.99)
declare("Adam", "fused", False, 0.99)
declare("SGD", "fused", None, 0.98)
declare("Adam", "maximize", False, 0.99)
declare("RMSprop", "maximize", False, 0.9)
declare("Adam", "capturable", False, 0.99)
declare("Adam", "differentiable", False, 0.99)


@examples.of("RMSprop(maximize=)", gives=1.1, is_refused=True)
def ascent(rank: Rank) -> float:
    return stepped("RMSprop", maximize=True)


@examples.of("CrossEntropyLoss(label_smoothing=)", gives=round(math.log(4 / 3), 5))
def no_smoothing(rank: Rank) -> float:
    loss = torch.nn.CrossEntropyLoss(label_smoothing=0.0)
    return round(float(loss(torch.tensor([[3.0, 1.0]]).log(), torch.tensor([0]))), 5)


@contextlib.contextmanager
def group_of_one(rank: Rank, **options: Any) -> Iterator[None]:
    store = f"file://{tempfile.mkdtemp(dir=rank.scratch)}/store"
    distributed.init_process_group("gloo", store, rank=0, world_size=1, **options)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@examples.of("init_process_group(device_id=)", gives=1)
def no_device(rank: Rank) -> Any:
    with group_of_one(rank, device_id=None):
        return distributed.get_world_size()


@examples.of("DistributedDataParallel(static_graph=)", gives=[[3.0]])
def dynamic_graph(rank: Rank) -> Any:
    layer = torch.nn.Linear(1, 1)
    with group_of_one(rank):
        model = torch.nn.parallel.DistributedDataParallel(layer, static_graph=False)
        model(torch.tensor([[3.0]])).sum().backward()
    return layer.weight.grad.tolist()
