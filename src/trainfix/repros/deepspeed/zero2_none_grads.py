"""Overlapped, non-contiguous ZeRO-2 on a model that fills two buckets."""

from __future__ import annotations

import torch

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import OLD_ZERO2, add_named
from trainfix.repros.jobs.models import Layer, Net
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
OVERLAPPED = OLD_ZERO2._replace(overlap=True, contiguous=False)


class TiedAndUnused(Net):
    def __init__(self) -> None:
        super().__init__()
        self.unused = Layer(seed=9)

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        return super().transform(hidden, micro_step, rank) @ self.layers[0].weight.float().t()


add_named(repro, "two buckets", OVERLAPPED)
add_named(
    repro,
    "3 ranks, accumulation, tied and unused weights",
    OVERLAPPED._replace(ranks=3, accumulation=3),
    TiedAndUnused,
)
add_named(repro, "one bucket", OVERLAPPED._replace(bucket=1000), healthy=True)
