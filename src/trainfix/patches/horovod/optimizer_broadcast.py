from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.horovod._library import NEWEST

BEFORE_0_20 = "horovod.torch:broadcast_optimizer_state"
FROM_0_20 = "horovod.torch.functions:broadcast_optimizer_state"
SCALARS_PICKLED = Edge("0.21.2", FROM_0_20, text=r"broadcast_object\(scalars")
ROUNDS_SCALARS = releases("horovod", fixed=SCALARS_PICKLED)
TAKES_SCALARS_FROM_RANK_0 = releases(
    "horovod",
    since=SCALARS_PICKLED,
    fixed=Edge("0.22.0", FROM_0_20, text=r"broadcast_object\(scalars, root_rank"),
)
FUNCTION_MOVED = Edge("0.20.0", FROM_0_20)

patch = Patch(
    "horovod-optimizer-broadcast",
    summary="broadcast_optimizer_state moves weights, loses options, hangs or crashes",
    symptoms=[SILENT, HANG, CRASH],
    cause="To learn the state's layout, each rank steps its optimizer on zero gradients, which "
    "applies weight decay and advances Adam's count. Ranks whose layouts still differ wait on each "
    "other. Through 0.21.1 every scalar also travels as a float32, and None cannot.",
    fix="The root describes its state, and the other ranks take that layout, with no step. Tensors "
    "travel as tensors, into the receiver's own where they fit. Elastic `sync()` is covered.",
    affects=releases("horovod", since="0.13.11", open_through=NEWEST, untested_since="0.13.10"),
    meets=common("broadcast_optimizer_state()"),
    default_since="0.1.0",
    errors=["must be real number, not NoneType", "Tensor type torch.BoolTensor is not supported"],
    links=["https://github.com/horovod/horovod/issues/2624"],
    unpatched="broadcast_optimizer_state took a stray optimizer step, left the ranks with "
    "different or rounded options, hung or crashed.",
    limits="Every rank must run with the patch, or none. LBFGS is refused, as it is without it.",
    fingerprint=Fingerprint(
        BEFORE_0_20,
        FROM_0_20,
        digests=["3a4228c7a339", "e7e4b483f548", "dc58344a5723", "8675d2575c78"],
    ),
)
patch.asks(ROUNDS_SCALARS, TAKES_SCALARS_FROM_RANK_0)


@patch.wrap(BEFORE_0_20, when=releases("horovod", fixed=FUNCTION_MOVED))
@patch.wrap(FROM_0_20, when=releases("horovod", since=FUNCTION_MOVED))
def send_the_roots_state(
    original: Original, optimizer: Any, root_rank: int, model: Any = None
) -> None:
    """`model` only tells Horovod how to fake gradients for its step, so it is not needed."""
    import torch

    from trainfix.patches._broadcast.exchange import broadcast_state
    from trainfix.patches.horovod._transport import HorovodTransport

    if isinstance(optimizer, torch.optim.LBFGS):
        original(optimizer, root_rank)
        return
    hazards = broadcast_state(HorovodTransport(), optimizer, root_rank)
    if (
        hazards.structure
        or (hazards.inexact_scalars and ROUNDS_SCALARS.covers_installed())
        or (hazards.unequal_scalars and root_rank and TAKES_SCALARS_FROM_RANK_0.covers_installed())
    ):
        patch.trigger()
