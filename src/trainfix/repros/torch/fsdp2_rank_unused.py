"""Route each rank through other layers under `fully_shard`, against one process."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.routing import Route, Routed
from trainfix.repros.torch import _fsdp2


def train(
    rank: Rank, route: Route, accumulation: int = 1, dtype: torch.dtype = torch.float32
) -> str:
    """route: the second rank's. No rank uses the last layer, which weight decay must not move."""
    model, plain = (Routed([], (0, 1), route) for _ in range(2))
    _fsdp2.shard(rank, [model], dtype)
    rank.must_end_within(40)
    _fsdp2.train(rank, model, accumulation)
    return _fsdp2.require_plain_weights(rank, model, plain, accumulation, dtype)


repro = Reproducer(_fsdp2.prepare)
case = partial(_fsdp2.case, repro, when=releases("torch", since="2.6"))
case("an expert a rank")(partial(train, route=(0, 2)))
case("accumulated in float32 from bf16")(
    partial(train, route=(0, 2), accumulation=2, dtype=torch.bfloat16)
)
case("a rank uses no expert")(partial(train, route=(0,)))
case("the same expert on every rank", healthy=True)(partial(train, route=(0, 1)))
