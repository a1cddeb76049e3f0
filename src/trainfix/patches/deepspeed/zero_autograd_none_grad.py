from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import give_zero_gradient, gradient_of, wrap_optimizer

ADD_TO_BUCKET = "reduce_independent_p_g_buckets_and_remove_grads"
# From 0.16.6 the hook is of a kind that torch 2.1 to 2.7 do not run for a None. On torch 2.0 the
# reproducer is right too.
_RUNS_THE_HOOK = releases("torch", since="2.8")
AFFECTED = releases("deepspeed", since="0.3.1", fixed="0.16.6", untested_since="0.2.0") | (
    releases("deepspeed", since="0.16.6", fixed="0.20.2") & _RUNS_THE_HOOK
)

patch = Patch(
    "deepspeed-zero-autograd-none-grad",
    summary="ZeRO-1 and ZeRO-2 crash when an autograd Function gives a weight None for a gradient",
    symptoms=[CRASH],
    cause="A weight's gradient hook runs even when its gradient is None, and puts that None into "
    "the bucket to be reduced.",
    fix="Reduces zeros in its place, which is what ZeRO steps any unused weight with. Leaving the "
    "weight out would misalign the buckets when only some ranks get None.",
    affects=AFFECTED,
    meets=rare("ZeRO-1 or 2, a None gradient", Trait.ZERO12),
    default_since="0.1.0",
    errors=["with None gradient", "'NoneType' object has no attribute 'view'"],
    limits="The releases outside this range leave such a weight out, which is right only if every "
    "rank gets None at the same step. Otherwise turn on `deepspeed-zero2-rank-unused`.",
    needs=["deepspeed-zero2-round-robin"],
    fingerprint=Fingerprint(
        f"{OLD_ZERO_2}.{ADD_TO_BUCKET}",
        f"{ZERO_1_AND_2}.{ADD_TO_BUCKET}",
        digests=[
            "480ef080a905",
            "4be02969a3dd",
            "f91909ec9330",
            "4acb585c6f32",
            "1283d6a4d3a9",
            "4be311509d3e",
        ],
    ),
)


# An empty parameter is skipped there: it needs no zeros, and must not trigger this patch.
@wrap_optimizer(patch, ADD_TO_BUCKET, inside=["deepspeed-zero-size-param"])
def reduce_zeros_for_none(original: Original, self: Any, param: Any, i: int) -> None:
    lacks = param.grad is None and gradient_of(self, param) is None
    if lacks and getattr(param, "ds_grad_is_ready", True):
        patch.trigger()
        give_zero_gradient(self, param)
    original(self, param, i)
