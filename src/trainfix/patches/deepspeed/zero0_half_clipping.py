from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import HALF_OPTIMIZER

patch = Patch(
    "deepspeed-zero0-half-clipping",
    summary="Half precision without ZeRO clips a model-parallel run by the wrong norm",
    symptoms=[SILENT],
    cause="The norm is given gradients, which lack their weights' marks. So a weight that is tied "
    "across pipeline stages counts on each, and a tensor-parallel one on the first rank only.",
    fix="Copies the marks to the gradients.",
    affects=releases("deepspeed", since="0.8.1", fixed="0.20.4", untested_since="0"),
    meets=rare(
        "model-parallel clipping without ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.HALF,
        Trait.ZERO0 | Trait.FP32_SUM,
        Trait.CLIPPING,
    ),
    shows_as=[FindingKind.CLIPPING, FindingKind.DIFFERS],
    default_since="0.4.0",
    unpatched="gradients were clipped by a norm that counted some weights twice, or left out some.",
    limits="LAMB from the config flattens the gradients first, and is not corrected.",
    fingerprint=Fingerprint(
        f"{HALF_OPTIMIZER}.step", digests=["6cf8ff169582", "9de54af720eb", "c8a7c52aeb92"]
    ),
)
MARKS = ("ds_pipe_replicated", "model_parallel", "tensor_model_parallel")
_recounted: weakref.WeakSet[Any] = weakref.WeakSet()


@patch.wrap(f"{HALF_OPTIMIZER}.step")
def mark_the_gradients(original: Original, self: Any, closure: Any = None) -> Any:
    if self.mpu is None or not self.clip_grad or self.fused_lamb_legacy:
        return original(self, closure)
    from deepspeed.runtime.utils import bwc_tensor_model_parallel_rank

    marks = MARKS if bwc_tensor_model_parallel_rank(self.mpu) else MARKS[:1]
    for param in (
        weight for group in self.fp16_groups for weight in group if weight.grad is not None
    ):
        for mark in (mark for mark in marks if getattr(param, mark, False)):
            setattr(param.grad, mark, True)
            _recounted.add(self)
    return original(self, closure)


@patch.wrap(f"{HALF_OPTIMIZER}.unscale_and_clip_grads")
def notice_the_clipping(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    divisor = original(self, *args, **kwargs)
    if self in _recounted and divisor != getattr(self, "loss_scale_config", self).cur_scale:
        patch.trigger()
    return divisor
