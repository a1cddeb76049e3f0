"""Route each rank through other layers under `fully_shard`, against one process."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

FSDP2 = "torch.distributed.fsdp"
STEPS = 3


class Routed(models.Net):
    """No rank uses the last layer, which weight decay must therefore not move."""

    def __init__(self, by_rank: bool) -> None:
        super().__init__()
        self.by_rank = by_rank

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        return self.layers[1 + rank * self.by_rank](self.layers[0](hidden))


def sgd(model: torch.nn.Module) -> Any:
    return torch.optim.SGD(model.parameters(), lr=0.5, weight_decay=0.1)


def train(
    rank: Rank, by_rank: bool = True, accumulation: int = 1, dtype: torch.dtype = torch.float32
) -> str:
    from torch.distributed.device_mesh import init_device_mesh

    fsdp = importlib.import_module(FSDP2)
    join_ranks(rank)
    model, plain = Routed(by_rank), Routed(by_rank)
    policy = fsdp.MixedPrecisionPolicy(dtype, torch.float32)
    fsdp.fully_shard(model, mesh=init_device_mesh("cpu", (rank.world_size,)), mp_policy=policy)
    optimizer = sgd(model)
    for micro_step in range(STEPS * accumulation):
        is_last = (micro_step + 1) % accumulation == 0
        model.set_requires_gradient_sync(is_last)
        (model(micro_step, rank.number) / accumulation).backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()
    got = {name: parameter.full_tensor().detach() for name, parameter in model.named_parameters()}
    start, step = training.weights_of(plain), sgd(plain).step
    want = training.train_plainly(
        plain, step, training.numbered(STEPS, rank.world_size, accumulation), dtype=dtype
    )
    training.require_same_update(got, want, start, training.TOLERANCES[dtype])
    return training.digest(got)


def prepare() -> None:
    importlib.import_module(FSDP2)
    sgd(models.Net())  # the first optimizer imports the compiler


repro = Reproducer(prepare)
case = partial(repro.case, ranks=2, when=releases("torch", since="2.6"))
case("an expert a rank")(train)
case("accumulated in float32 from bf16")(partial(train, accumulation=2, dtype=torch.bfloat16))
case("the same expert on every rank", healthy=True)(partial(train, by_rank=False))
