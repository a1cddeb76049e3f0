from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import wrap_optimizer

ADD_TO_BUCKET = "reduce_independent_p_g_buckets_and_remove_grads"

patch = Patch(
    "deepspeed-zero-size-param",
    summary="ZeRO-1 and ZeRO-2 crash on a trainable parameter with no elements",
    symptoms=[CRASH],
    cause="It is mapped to a piece of the master weights, which must not be empty. Its gradient "
    "is put into a bucket, though it may lie in no rank's partition, and searched for overflow.",
    fix="Leaves it out of all three.",
    affects=releases("deepspeed", since="0.4.4", fixed="0.19.6"),
    meets=rare("ZeRO-1 or 2, an empty parameter", Trait.DEEPSPEED),
    default_since="0.1.0",
    errors=[
        "should be < fragment_end",
        "self.param_to_partition_ids[i][param_id]",
        "max(): Expected reduction dim",
    ],
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8280"],
    needs=["deepspeed-zero2-round-robin"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.{ADD_TO_BUCKET}",
        f"{OLD_ZERO_2}.{ADD_TO_BUCKET}",
        digests=["31ffe75a0091", "95723fa88452", "43517cf9bc4f"],
    ),
)


@wrap_optimizer(patch, ADD_TO_BUCKET)
def skip_empty_parameters(original: Original, self: Any, param: Any, i: int) -> None:
    if param.numel():
        original(self, param, i)
    elif self.get_param_id(param) not in self.param_to_partition_ids[i]:
        patch.trigger()


@patch.wrap(
    "deepspeed.utils.mixed_precision_linkage:_init_lp_to_hp_mapping",
    when=releases(
        "deepspeed",
        since=Edge("0.7.3", "deepspeed.utils.mixed_precision_linkage:_init_lp_to_hp_mapping"),
    ),
)
def map_no_empty_parameters(original: Original, *args: Any, **kwargs: Any) -> Any:
    placed = original(*args, **kwargs)
    mapped = [(param, offset) for param, offset in placed if param.numel()]
    if len(mapped) < len(placed):
        patch.trigger()
    return mapped


@wrap_optimizer(patch, "_has_inf_or_nan")
def find_no_overflow_in_nothing(original: Original, x: Any, j: Any = None) -> Any:
    if x.numel():
        return original(x, j)
    patch.trigger()
    return x.new_zeros(()).float()
