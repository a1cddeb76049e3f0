from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, HANG, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import has_peers

CHECK = f"{ZERO_1_AND_2}.has_overflow"

patch = Patch(
    "deepspeed-zero1-partial-overflow",
    summary="ZeRO-1 skips a step on only some ranks when a few gradients overflow",
    symptoms=[HANG, CRASH],
    cause="Each rank looks for an overflow in its own partition, and tells no other. Those that "
    "step then wait in collectives that the others never join.",
    fix="Shares the finding between the ranks, as ZeRO-2 does.",
    affects=releases("deepspeed", since="0.17.1", fixed="0.18.0"),
    meets=occasional("ZeRO-1 when gradients overflow", Trait.ZERO1),
    shows_as=[FindingKind.SKIPPED],
    default_since="0.4.0",
    errors=[RaisedElsewhere("op.preamble.length <= op.nbytes")],
    unpatched="some ranks skipped a step for an overflow, and others took it.",
    limits="It adds a collective of one byte to each step that checks for overflow, as the "
    "releases before and after have.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7580"],
    fingerprint=Fingerprint(CHECK, digests=["9a0b6b8eed38"]),
)


@patch.wrap(CHECK)
def ask_every_rank(original: Original, self: Any, partition_gradients: bool = True) -> Any:
    if partition_gradients or not has_peers(self):
        return original(self, partition_gradients)
    overflow = original(self, True)
    if overflow and not patch.triggered and not _overflows_here(self):
        patch.trigger()
    return overflow


def _overflows_here(zero: Any) -> Any:
    return zero.local_overflow if zero.cpu_offload else zero.has_overflow_partitioned_grads_serial()
