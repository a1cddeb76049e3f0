from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._pipeline import PIPE_ENGINE, PIPE_MODULE

patch = Patch(
    "deepspeed-pipe-frozen-tied",
    summary="A pipeline crashes on a tied weight that is frozen, as an embedding is under LoRA",
    symptoms=[CRASH],
    cause="The stages sum the gradients of every tied weight, and a frozen one has none.",
    fix="Leaves frozen weights out of that sum.",
    affects=releases("deepspeed", since="0.8.1", fixed="0.15.4", untested_since="0"),
    meets=rare("a pipeline with a frozen tied weight", Trait.ZERO0 | Trait.ZERO1),
    default_since="0.4.0",
    errors=["but got <class 'NoneType'> instead", "has no attribute '_hp_grad'"],
    limits="Freeze a tied weight on all of its stages, or on none.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/5477"],
    fingerprint=Fingerprint(
        f"{PIPE_ENGINE}._exec_reduce_tied_grads", digests=["897a136e8d74", "09e67b866bf7"]
    ),
)


@patch.wrap(f"{PIPE_MODULE}.get_tied_weights_and_groups")
def trained_ones_only(original: Original, self: Any) -> Any:
    pairs = original(self)
    kept = [pair for pair in pairs if pair[0].requires_grad or pair[0].grad is not None]
    if len(kept) < len(pairs):
        patch.trigger()
    return kept
