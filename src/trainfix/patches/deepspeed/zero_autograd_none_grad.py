from __future__ import annotations

from typing import Any

from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2

ADD_TO_BUCKET = "reduce_independent_p_g_buckets_and_remove_grads"

patch = Patch(
    "deepspeed-zero-autograd-none-grad",
    summary="ZeRO-1 and ZeRO-2 crash when an autograd Function gives a weight None for a gradient",
    symptoms=[CRASH],
    cause="A weight's gradient hook runs even when its gradient is None, and puts that None into "
    "the bucket to be reduced.",
    fix="Reduces zeros in its place, which is what ZeRO steps any unused weight with. Leaving the "
    "weight out would misalign the buckets when only some ranks get None.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.20.2"),
    errors=["with None gradient", "'NoneType' object has no attribute 'view'"],
    limits="From 0.20.2 DeepSpeed leaves such a weight out, which is right only if every rank "
    "gets None at the same step.",
    fingerprint=Fingerprint(
        f"{OLD_ZERO_2}.{ADD_TO_BUCKET}",
        f"{ZERO_1_AND_2}.{ADD_TO_BUCKET}",
        digests=["4be02969a3dd", "f91909ec9330", "4acb585c6f32", "1283d6a4d3a9", "4be311509d3e"],
    ),
)


@patch.wrap(f"{OLD_ZERO_2}.{ADD_TO_BUCKET}", when=releases("deepspeed", fixed="0.5.9"))
@patch.wrap(f"{ZERO_1_AND_2}.{ADD_TO_BUCKET}", when=releases("deepspeed", since="0.5.9"))
def reduce_zeros_for_none(original: Original, self: Any, param: Any, i: int) -> None:
    if param.grad is None and getattr(param, "ds_grad_is_ready", True):
        if not getattr(self, "use_grad_accum_attribute", False):
            patch.trigger()
            param.grad = param.new_zeros(param.shape)
        elif param.grad_accum is None:
            patch.trigger()
            param.grad_accum = param.new_zeros(param.shape, dtype=self.gradient_accumulation_dtype)
    original(self, param, i)
