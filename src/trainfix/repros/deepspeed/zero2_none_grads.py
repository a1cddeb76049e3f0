"""Overlapped, non-contiguous ZeRO-2 on a model that fills two buckets."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros.deepspeed import _start, _zero2
from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.training import Layer, Net

repro = Reproducer(_start.prepare)
overlapped = partial(_zero2.train, overlap_comm=True, contiguous_gradients=False)


class TiedAndUnused(Net):
    def __init__(self) -> None:
        super().__init__()
        self.unused = Layer(seed=9)

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        return super().transform(hidden, micro_step, rank) @ self.layers[0].weight.float().t()


repro.case("two buckets", ranks=2)(partial(overlapped, make_model=Net))
repro.case("3 ranks, accumulation, tied and unused weights", ranks=3)(
    partial(overlapped, make_model=TiedAndUnused, accumulation=3)
)
repro.case("one bucket", ranks=2, healthy=True)(
    partial(overlapped, make_model=Net, reduce_bucket_size=1000)
)
