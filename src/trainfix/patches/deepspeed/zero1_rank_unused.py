from __future__ import annotations

import weakref
from typing import Any, Iterator

from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Original, Patch, releases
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
    fix="Reduces zeros for a parameter without a gradient, so that all ranks send the same.",
    affects=releases("deepspeed", since="0.4.0", open_through="0.20.3", untested_since="0"),
    errors=["op.preamble.length <= op.nbytes", "Received data size doesn't match"],
    unpatched="ranks that used different layers averaged one layer's gradient with another's.",
    limits="No rank can know what the others used, so a parameter that none used is reduced too, "
    "and each bucket that holds one costs a device sync until the patch has triggered. "
    "For `overlap_comm` and for ZeRO-2, turn on `deepspeed-zero2-rank-unused`.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/2343"],
    needs=["deepspeed-zero2-round-robin"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.{REDUCE}",
        f"{OLD_ZERO_2}.{REDUCE}",
        digests=["bab3250a5e78", "371f602b7bb8", "cd4939e5b0f5"],
    ),
)

REFUSES_NONE = releases("deepspeed", fixed="0.4.5")
# For each optimizer that is reducing, the zeros that stand for gradients, by parameter id.
_zeros: weakref.WeakKeyDictionary[Any, dict[int, Any]] = weakref.WeakKeyDictionary()


@wrap_optimizer(patch, REDUCE)
def reduce_zeros_for_unused(original: Original, self: Any, pipeline_parallel: bool = False) -> None:
    if not self.overlap_comm and has_peers(self):
        _zeros[self] = {
            self.get_param_id(param): give_zero_gradient(self, param)
            for group in trained_groups(self)
            for param in group
            if gradient_of(self, param) is None and param.requires_grad
        }
        if _zeros[self] and REFUSES_NONE.covers_installed():
            patch.trigger(changed_result=False)
    try:
        original(self, pipeline_parallel)
    finally:
        _zeros.pop(self, None)


@wrap_optimizer(patch, "allreduce_bucket")
def notice_the_bug(original: Original, self: Any, bucket: list[Any], *args: Any, **kw: Any) -> Any:
    reduced = original(self, bucket, *args, **kw)
    _notice(self, bucket, reduced)
    return reduced


@wrap_optimizer(patch, "average_tensor", when=releases("deepspeed", fixed="0.12.6"))
def notice_it_in_place(original: Original, self: Any, tensor: Any) -> None:
    """These releases reduce contiguous gradients where they lie, to the rank that owns them."""
    original(self, tensor)
    _notice(self, [tensor], tensor)


def _notice(optimizer: Any, pieces: list[Any], reduced: Any) -> None:
    """Zeros that come back as something else show that another rank used the parameter."""
    if _zeros.get(optimizer) and not patch.triggered:
        done = optimizer.params_already_reduced
        waiting = [one for at, one in _zeros[optimizer].items() if not done[at]]
        if sum(reduced[span].any() for span in _spans(waiting, pieces)):
            patch.trigger()


def _spans(tensors: list[Any], pieces: list[Any]) -> Iterator[slice]:
    """Where the memory of `tensors` lies in the concatenation of `pieces`."""
    places = [(tensor.data_ptr(), tensor.numel()) for tensor in tensors]
    offset = 0
    for piece in pieces:
        origin, width, length = piece.data_ptr(), piece.element_size(), piece.numel()
        for address, size in places:
            start = (address - origin) // width
            if -size < start < length:
                yield slice(offset + max(start, 0), offset + min(start + size, length))
        offset += length
