from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import BF16_OPTIMIZER

BEGIN = f"{BF16_OPTIMIZER}.backward_prologue"

patch = Patch(
    "deepspeed-bf16-two-forwards",
    summary="ZeRO-1 in bf16 with float32 accumulation loses gradients of a second forward call",
    symptoms=[SILENT],
    cause="The outputs of each forward call begin the backward pass anew, and `BF16_Optimizer` "
    "then clears the gradients. That loses those which are finished by then: of weights that only "
    "a later call used, or that lie in a reentrant checkpoint.",
    fix="Clears them once in each pass of autograd.",
    affects=releases("deepspeed", since="0.18.5", open_through=NEWEST),
    meets=rare(
        "ZeRO-1, bf16, two forward calls",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUM,
    ),
    shows_as=WRONG_GRADIENT,
    default_since="0.4.0",
    unpatched="a loss from several forward calls lost part of its gradient.",
    fingerprint=Fingerprint(BEGIN, digests=["4f683533699d"]),
)
# By optimizer, the pass that last cleared the gradients, and how it left them.
_cleared: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


@patch.wrap(BEGIN)
def clear_once(original: Original, self: Any) -> None:
    import torch

    this_pass = getattr(torch._C, "_current_graph_task_id", lambda: -1)()
    last_pass, writes = _cleared.get(self, (-1, 0))
    # An immediate update has taken each finished gradient already.
    if this_pass == -1 or self.immediate_grad_update:
        original(self)
    elif this_pass != last_pass:
        original(self)
        _cleared[self] = this_pass, _writes(self)
    elif _writes(self) != writes:
        patch.trigger()


def _writes(optimizer: Any) -> int:
    """Grows when a gradient is made or added to, and needs no read from the device."""
    grads = (param.grad for group in optimizer.bf16_groups for param in group)
    return sum(grad._version + 1 for grad in grads if grad is not None)
