from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Patch, releases
from trainfix.patches.deepspeed._in_order import ON_GRADIENT, reduce_in_one_order
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._ranks import agree
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2

patch = Patch(
    "deepspeed-zero2-rank-unused",
    summary="ZeRO-2 and overlapped ZeRO-1 mix up gradients when ranks use different layers",
    symptoms=[SILENT, HANG, CRASH],
    cause="Each rank reduces gradients in the order in which its backward pass makes them. If "
    "that differs, one layer's gradient is averaged with another's, or the collectives differ in "
    "size or number.",
    fix="Reduces after the backward pass, in one order, with zeros for what a rank did not use.",
    affects=releases("deepspeed", since="0.4.0", open_through=NEWEST, untested_since="0.2.0"),
    meets=occasional("ZeRO-2, ranks on different layers", Trait.ZERO12, Trait.RANKS, Trait.UNUSED),
    shows_as=WRONG_GRADIENT,
    default=False,
    errors=[
        RaisedElsewhere("op.preamble.length <= op.nbytes"),
        RaisedElsewhere("Received data size doesn't match"),
    ],
    unpatched="ranks that used different layers averaged one layer's gradient with another's.",
    limits="Each rank holds the whole model's gradients during a backward pass, as under ZeRO-1, "
    "and communication no longer overlaps it. ZeRO-3 has no sound fix, because its ranks must "
    "gather the same layers together. Run every layer on every rank and multiply unwanted results "
    "by zero, or mark the module that chooses with `deepspeed.utils.set_z3_leaf_modules`.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/2343"],
    needs=["deepspeed-zero1-rank-unused"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.{ON_GRADIENT}",
        f"{OLD_ZERO_2}.{ON_GRADIENT}",
        digests=["d8fff3ef86c8", "f8bd4f159051", "8f423e570a88"],
    ),
)


def notice_the_bug(optimizer: Any, arrivals: list[int]) -> None:
    if not agree(repr(arrivals), optimizer.dp_process_group):
        patch.trigger()


# Only the outer of the two reduces, so inside it this patch would never notice the bug.
reduce_in_one_order(patch, notice=notice_the_bug, outside=["deepspeed-cpu-unreduced-grads"])
