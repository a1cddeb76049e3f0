from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed import _ranks
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import (
    give_zero_gradient,
    gradient_of,
    has_peers,
    trained_groups,
    wrap_optimizer,
)

REDUCE = "reduce_gradients"

patch = Patch(
    "deepspeed-zero1-rank-unused",
    summary="ZeRO-1 mixes up gradients when the ranks use different layers",
    symptoms=[SILENT, HANG, CRASH],
    cause="Each rank fills its buckets with the gradients that it has. If those differ, one "
    "layer's gradient is averaged with another's, or the collectives differ in size or number.",
    fix="Finds the parameters that any rank has a gradient for. The other ranks reduce zeros for "
    "those, so that all send the same.",
    affects=releases("deepspeed", since="0.4.0", open_through=NEWEST, untested_since="0"),
    meets=occasional("ZeRO-1, ranks on different layers", Trait.ZERO1, Trait.RANKS, Trait.UNUSED),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    errors=[
        RaisedElsewhere("op.preamble.length <= op.nbytes"),
        RaisedElsewhere("Received data size doesn't match"),
    ],
    unpatched="ranks that used different layers averaged one layer's gradient with another's.",
    limits="No rank can know what the others used, so each step on several ranks pays one "
    "all-reduce of a byte a parameter, and a rank with an unused parameter a device sync. "
    "For `overlap_comm` and for ZeRO-2, turn on `deepspeed-zero2-rank-unused`.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/2343"],
    needs=["deepspeed-zero2-round-robin"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.{REDUCE}",
        f"{OLD_ZERO_2}.{REDUCE}",
        digests=["bab3250a5e78", "371f602b7bb8", "cd4939e5b0f5"],
    ),
)

REFUSES_NONE = releases(
    "deepspeed",
    fixed=Edge(
        "0.4.5",
        f"{OLD_ZERO_2}.reduce_gradients",
        f"{ZERO_1_AND_2}.reduce_gradients",
        text=r"for param in group:[\s\S]*is (not )?None",
    ),
)
patch.asks(REFUSES_NONE)


@wrap_optimizer(patch, REDUCE)
def reduce_zeros_for_unused(original: Original, self: Any, pipeline_parallel: bool = False) -> None:
    if not self.overlap_comm and has_peers(self):
        _supply_zeros(self)
    original(self, pipeline_parallel)


def _supply_zeros(optimizer: Any) -> None:
    """Not where no rank has a gradient: they would move the others, and the order of their sums."""
    params = [(at, param) for at, group in enumerate(trained_groups(optimizer)) for param in group]
    used = [int(gradient_of(optimizer, param) is not None) for _, param in params]
    if all(used):
        _ranks.mark_all(len(used), optimizer.dp_process_group)
        return
    used_anywhere = _ranks.highest(used, optimizer.dp_process_group)
    for (group, param), here, anywhere in zip(params, used, used_anywhere):
        if not here and (anywhere or (param.requires_grad and REFUSES_NONE.covers_installed())):
            # Zeros for an expert that no other rank holds only keep the buckets alike.
            patch.trigger(changed_result=bool(anywhere) and has_peers(optimizer, group))
            give_zero_gradient(optimizer, param)
