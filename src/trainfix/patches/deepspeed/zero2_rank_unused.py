from __future__ import annotations

from typing import Any

from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._ranks import agree
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    give_zero_gradient,
    gradient_of,
    has_peers,
    held_back,
    trained_groups,
    wrap_optimizer,
)

ON_GRADIENT = "reduce_ready_partitions_and_remove_grads"

patch = Patch(
    "deepspeed-zero2-rank-unused",
    summary="ZeRO-2 and overlapped ZeRO-1 mix up gradients when ranks use different layers",
    symptoms=[SILENT, HANG, CRASH],
    cause="Each rank reduces gradients in the order in which its backward pass makes them. If "
    "that differs, one layer's gradient is averaged with another's, or the collectives differ in "
    "size or number.",
    fix="Reduces after the backward pass, in one order, with zeros for what a rank did not use.",
    affects=releases("deepspeed", since="0.4.0", open_through="0.20.3", untested_since="0.2.0"),
    default=False,
    errors=["op.preamble.length <= op.nbytes", "Received data size doesn't match"],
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


@wrap_optimizer(patch, ON_GRADIENT)
def hold_back(original: Original, self: Any, param: Any, i: int) -> None:
    if _reduces_during_backward(self):
        held_back.setdefault(self, []).append(self.get_param_id(param))
    else:
        original(self, param, i)


@wrap_optimizer(patch, "independent_gradient_partition_epilogue")
def reduce_in_one_order(original: Original, self: Any) -> None:
    if _reduces_during_backward(self):
        if not agree(repr(held_back.pop(self, [])), self.dp_process_group):
            patch.trigger()
        for group, params in enumerate(trained_groups(self)):
            for param in (one for one in params if one.requires_grad):
                if gradient_of(self, param) is None:
                    give_zero_gradient(self, param)
                self.reduce_independent_p_g_buckets_and_remove_grads(param, group)
    original(self)


def _reduces_during_backward(optimizer: Any) -> bool:
    early = optimizer.partition_gradients or (optimizer.overlap_comm and at_boundary(optimizer))
    return bool(early) and has_peers(optimizer)
