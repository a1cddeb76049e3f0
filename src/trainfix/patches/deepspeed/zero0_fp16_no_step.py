from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import FUSED_HALF_OPTIMIZER
from trainfix.patches.deepspeed._zero import pretending

STEP = f"{FUSED_HALF_OPTIMIZER}.step"

patch = Patch(
    "deepspeed-zero0-fp16-no-step",
    summary="fp16 with DeepSpeed's Adam and without ZeRO never updates the weights",
    symptoms=[SILENT],
    cause="The return that skips a step after an overflow is indented one level too little, so "
    "every step with loss scaling is skipped.",
    fix="When nothing overflowed, runs the step again past the loss scale's update.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.18.2"),
    unpatched="the optimizer never stepped, and the weights stayed as they were.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7645"],
    fingerprint=Fingerprint(STEP, digests=["bb7e780bdd51"]),
)


@patch.wrap(STEP)
def finish_the_step(original: Original, self: Any, closure: Any = None) -> Any:
    overflow = original(self, closure)
    if overflow or self.fused_adam_legacy or not self.use_grad_scaling:
        return overflow
    patch.trigger()
    with pretending(self, use_grad_scaling=False):
        return original(self, closure)
