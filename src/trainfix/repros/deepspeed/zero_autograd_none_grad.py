"""An autograd Function gives None as a weight's gradient."""

from __future__ import annotations

from typing import Any, Callable

import torch

from trainfix.patches.deepspeed.zero_autograd_none_grad import AFFECTED
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import OLD_ZERO2, add_named
from trainfix.repros.jobs.models import Net
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
# An old gloo lacks the gather that a newer DeepSpeed makes between ranks.
HAS_PEERS = torch.cuda.is_available() or releases("torch", since="2.2").covers_installed()
CONTIGUOUS = OLD_ZERO2._replace(ranks=2 if HAS_PEERS else 1, overlap=False, contiguous=True)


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


add_named(repro, "on every rank", CONTIGUOUS, lambda: Bypassed(lambda micro_step, rank: True))
# The other releases leave the weight out of the bucket, so there the ranks must agree.
if HAS_PEERS:
    add_named(
        repro,
        "on one rank of three, in turn",
        CONTIGUOUS._replace(ranks=3),
        lambda: Bypassed(lambda step, rank: step % 3 == rank),
        when=AFFECTED,
    )
add_named(repro, "every weight has a gradient", CONTIGUOUS, healthy=True)
