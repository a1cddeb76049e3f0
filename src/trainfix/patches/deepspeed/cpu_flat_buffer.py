from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2

patch = Patch(
    "deepspeed-cpu-flat-buffer",
    summary="On CPUs, ZeRO-1 and ZeRO-2 crash when they gather the stepped weights",
    symptoms=[CRASH],
    cause="The weights are flattened with autograd on, so their buffer requires a gradient, and "
    "gloo may not write into views of it.",
    fix="Detaches the buffer.",
    affects=releases("deepspeed", since="0.18.7", fixed="0.19.0"),
    meets=rare("ZeRO-1 or 2 on CPUs", Trait.ZERO12),
    default_since="0.1.0",
    traceback=Traceback(through="deepspeed/runtime/zero/"),
    errors=["is a view and is being modified inplace"],
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7948"],
    fingerprint=Fingerprint(f"{ZERO_1_AND_2}.__init__", digests=["1ca1f201ad77", "e3b6199fdb4f"]),
)


@patch.wrap(f"{ZERO_1_AND_2}.flatten_dense_tensors_aligned")
def detach_the_buffer(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    flat = original(self, *args, **kwargs)
    if flat.requires_grad and flat.device.type == "cpu":
        patch.trigger()
        return flat.detach()
    return flat
