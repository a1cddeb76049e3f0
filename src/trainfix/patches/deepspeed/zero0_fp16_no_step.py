from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import FUSED_HALF_OPTIMIZER

STEP = f"{FUSED_HALF_OPTIMIZER}.step"

patch = Patch(
    "deepspeed-zero0-fp16-no-step",
    summary="fp16 with DeepSpeed's Adam and without ZeRO never updates the weights",
    symptoms=[SILENT],
    cause="The return that skips a step after an overflow is indented one level too little, so "
    "every step with loss scaling is skipped.",
    fix="When nothing overflowed, runs the step again past the loss scale's update.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.18.2"),
    meets=occasional("fp16 Adam without ZeRO", Trait.ZERO0, Trait.FP16),
    shows_as=[FindingKind.LOST, FindingKind.NO_STEP],
    default_since="0.1.0",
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
    with override_attributes(self, use_grad_scaling=False):
        return original(self, closure)
