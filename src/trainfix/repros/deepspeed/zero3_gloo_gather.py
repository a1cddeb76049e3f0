"""Gather a large weight and then a small one, whose collective ends long before the first's."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

LARGE, ROUNDS = 4_000_000, 20
repro = Reproducer(startup.prepare)


def gather(rank: Rank, sizes: list[int], by_device: bool = False) -> str:
    deepspeed = startup.join(rank)
    model = torch.nn.ParameterList(torch.nn.Parameter(torch.zeros(size)) for size in sizes)
    group = torch.distributed.new_group(backend="cpu:gloo") if by_device else None
    deepspeed.zero.Init(
        module=model,
        data_parallel_group=group,
        config_dict_or_path=driver.config_of(STOCK._replace(stage=3)),
        dtype=torch.float32,
    )
    weights = list(model)
    for value in range(1, ROUNDS + 1):  # a new value each time, since memory is reused
        for weight in weights:
            weight.ds_tensor.fill_(value)
        with deepspeed.zero.GatheredParameters(weights):
            ends = [weight[index].item() for weight in weights for index in (-1, 0)]
        require(set(ends) == {value}, f"the weights hold {ends}, not {value}")
    return str(ends)


repro.case("two weights", ranks=2, gpus=0)(partial(gather, sizes=[LARGE, 2]))
repro.case('a backend named "cpu:gloo"', ranks=2, gpus=0, when=releases("torch", since="2.1"))(
    partial(gather, sizes=[LARGE, 2], by_device=True)
)
repro.case("one weight", ranks=2, gpus=0, healthy=True)(partial(gather, sizes=[2]))
