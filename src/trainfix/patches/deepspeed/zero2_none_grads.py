from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import RaisedElsewhere, Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import OLD_ZERO_2

EPILOGUE = f"{OLD_ZERO_2}.independent_gradient_partition_epilogue"

patch = Patch(
    "deepspeed-zero2-none-grads",
    summary="ZeRO-2 with overlap_comm drops a fresh gradient on the ranks that do not own it",
    symptoms=[CRASH],
    cause="With `overlap_comm` and without `contiguous_gradients`, the list of gradients to free "
    "outlives its backward pass. The next pass frees them again, just after one is recomputed. "
    "0.3.12 skips the resulting None, so its ranks reduce buckets of different sizes, which can "
    "hang NCCL.",
    fix="Empties the list when a backward pass ends. The bucket splitter also skips None. The "
    "other source of a None there is removed by `deepspeed-zero-autograd-none-grad`.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.3.13", untested_since="0.2.0"),
    meets=common("ZeRO-2 with overlap_comm", Trait.ZERO2, Trait.OVERLAP),
    default_since="0.1.0",
    errors=[
        "'NoneType' object has no attribute 'type'",
        RaisedElsewhere("op.preamble.length <= op.nbytes"),
    ],
    links=[
        "https://github.com/deepspeedai/DeepSpeed/issues/684",
        "https://github.com/deepspeedai/DeepSpeed/pull/856",
    ],
    needs=["deepspeed-zero-autograd-none-grad"],
    fingerprint=Fingerprint(EPILOGUE, digests=["841bd2738167"]),
)

# For each optimizer, the ids of the parameters that its next flush would have robbed.
_at_risk: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()


@patch.wrap(EPILOGUE)
def forget_freed_gradients(original: Original, self: Any) -> None:
    original(self)  # waits for the reduction and frees every gradient
    _at_risk[self] = {id(param) for param in self.previous_reduced_grads or ()}
    self.previous_reduced_grads = None


@patch.wrap(f"{OLD_ZERO_2}.reduce_independent_p_g_buckets_and_remove_grads")
def notice_the_bug(original: Original, self: Any, param: Any, i: int) -> None:
    filled = self.elements_in_ipg_bucket
    flushes = filled and filled + param.numel() > self.reduce_bucket_size
    if flushes and id(param) in _at_risk.pop(self, ()):
        patch.trigger()
    original(self, param, i)


@patch.wrap("deepspeed.runtime.zero.stage2:split_half_float_double")
def skip_none(original: Original, tensors: list[Any]) -> Any:
    return original([tensor for tensor in tensors if tensor is not None])
