from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.byteps._library import NEWEST

TARGET = "byteps.torch:broadcast_optimizer_state"

patch = Patch(
    "byteps-optimizer-broadcast",
    summary="broadcast_optimizer_state crashes on None, rounds options and moves weights",
    symptoms=[SILENT, CRASH],
    cause="Every scalar travels as a float32, which None cannot be, and comes back rounded even on "
    "the root. To learn the state's layout, each rank first steps its optimizer on zero gradients, "
    "which applies weight decay and advances Adam's count.",
    fix="The root describes its state, and the other ranks take that layout, with no step. Tensors "
    "travel as their exact bytes, through buffers of at most 16 MB.",
    affects=releases("byteps", since="0.2.0", open_through=NEWEST, untested_since="0"),
    meets=common("broadcast_optimizer_state()"),
    default_since="0.1.0",
    errors=["must be real number, not NoneType", "param_state = state_dict['state'][pid]"],
    links=["https://github.com/bytedance/byteps/issues/363"],
    unpatched="broadcast_optimizer_state took a stray optimizer step, rounded the options to "
    "float32, or crashed.",
    limits="Every rank must run with the patch, or none. LBFGS is refused, as it is without it. "
    "Before torch 1.10 a GPU tensor's bytes are read through host memory.",
    fingerprint=Fingerprint(TARGET, digests=["c7843348eb9b", "9ce0b5dd4a7a"]),
)


@patch.wrap(TARGET)
@patch.wrap("byteps.misc.imagenet18:broadcast_optimizer_state", optional=True)
def send_the_roots_state(
    original: Original, optimizer: Any, root_rank: int, prefix: str = ""
) -> None:
    """`prefix` keeps two optimizers' tensor names apart. These names depend only on size."""
    import torch

    from trainfix.patches._broadcast.exchange import broadcast_state
    from trainfix.patches.byteps._transport import BytePsTransport

    if isinstance(optimizer, torch.optim.LBFGS):
        original(optimizer, root_rank)
        return
    hazards = broadcast_state(BytePsTransport(), optimizer, root_rank)
    if hazards.structure or hazards.inexact_scalars:
        patch.trigger()
