from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _device
from trainfix.patches.deepspeed._in_order import reduce_in_one_order
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import has_peers

SPLIT_BY_TYPE = "deepspeed.runtime.zero.stage_1_and_2:split_half_float_double"

patch = Patch(
    "deepspeed-cpu-unreduced-grads",
    summary="On CPUs, ZeRO-1 and ZeRO-2 without contiguous_gradients never average over the ranks",
    symptoms=[SILENT],
    cause="Gradients are sorted by names such as `torch.cpu.FloatTensor`, which no tensor has, so "
    "none is left to reduce.",
    fix="Sorts them by dtype when no name matches. It reduces them after the backward pass, in "
    "one order, so that ranks on different layers do not turn this fault into a crash.",
    affects=releases("deepspeed", since="0.14.1", fixed="0.19.8", untested_since="0.9.3"),
    meets=rare("ZeRO-1 or 2 on CPUs", Trait.ZERO12, Trait.RANKS),
    shows_as=[FindingKind.UNREDUCED, FindingKind.FACTOR, FindingKind.DIFFERS],
    default_since="0.1.0",
    unpatched="each rank stepped its share of the weights with its own gradients only.",
    limits="Under ZeRO-2 each rank holds the whole model's gradients during a backward pass. With "
    "`contiguous_gradients` it does not, and the bug does not strike.",
    fingerprint=Fingerprint(SPLIT_BY_TYPE, digests=["4f44c9788b58"]),
)


def _meets_the_bug(optimizer: Any) -> bool:
    return not optimizer.contiguous_gradients and _device.current() == "cpu"


reduce_in_one_order(patch, wanted=_meets_the_bug)


@patch.wrap(f"{ZERO_1_AND_2}.buffered_reduce_fallback")
def notice_the_bug(
    original: Original, self: Any, rank: Any, grads: list[Any], *args: Any, **kwargs: Any
) -> Any:
    if grads and _meets_the_bug(self) and has_peers(self):
        patch.trigger()
    return original(self, rank, grads, *args, **kwargs)


@patch.wrap(SPLIT_BY_TYPE)
def split_by_dtype(original: Original, tensors: list[Any]) -> Any:
    from deepspeed import comm

    buckets = original(tensors)
    if buckets or comm.get_world_size() == 1:
        return buckets
    by_dtype: dict[Any, list[Any]] = {}
    for tensor in tensors:
        if not tensor.is_sparse:
            by_dtype.setdefault(tensor.dtype, []).append(tensor)
    return list(by_dtype.values())
