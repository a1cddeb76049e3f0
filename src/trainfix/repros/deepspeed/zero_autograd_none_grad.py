"""An autograd Function gives None as a weight's gradient."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch

from trainfix.patches.deepspeed.zero_autograd_none_grad import AFFECTED
from trainfix.repros.deepspeed import _start, _zero2
from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.training import Net

repro = Reproducer(_start.prepare)
contiguous = partial(_zero2.train, overlap_comm=False, contiguous_gradients=True)


class SkipsGradient(torch.autograd.Function):
    """Takes a weight into the graph, and gives it None for a gradient."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return hidden.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


class Bypassed(Net):
    """Bypasses its third layer whenever `bypass(micro_step, rank)` says so."""

    def __init__(self, bypass: Callable[[int, int], bool]) -> None:
        super().__init__()
        self.bypass = bypass

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        for layer in self.layers:
            if layer is self.layers[2] and self.bypass(micro_step, rank):
                hidden = SkipsGradient.apply(hidden, layer.weight)
            else:
                hidden = layer(hidden)
        return hidden


repro.case("on every rank", ranks=2)(
    partial(contiguous, make_model=lambda: Bypassed(lambda micro_step, rank: True))
)
# The other releases leave the weight out of the bucket, so there the ranks must agree.
repro.case("on one rank of three, in turn", ranks=3, when=AFFECTED)(
    partial(contiguous, make_model=lambda: Bypassed(lambda step, rank: step % 3 == rank))
)
repro.case("every weight has a gradient", ranks=2, healthy=True)(
    partial(contiguous, make_model=Net)
)
