from __future__ import annotations

import sys
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._targets import FUSED_HALF_OPTIMIZER

STEP = f"{FUSED_HALF_OPTIMIZER}.step"
NORM = "get_norm_with_moe_layers"

patch = Patch(
    "deepspeed-moe-fused-clipping",
    summary="FusedAdam in half precision without ZeRO clips experts by the norm of their weights",
    symptoms=[SILENT],
    cause="The function that takes the experts' norm is given their master weights, and not the "
    "gradients of those.",
    fix="Gives it the gradients, in a run that clips.",
    affects=releases("deepspeed", since="0.14.1", fixed="0.19.8"),
    meets=rare("clipping experts with FusedAdam", Trait.ZERO0, Trait.HALF),
    default_since="0.6.0",
    unpatched="gradients were clipped by a norm that held the experts' weights in place of their "
    "gradients.",
    limits="In a run that does not clip, the norm that the engine reports stays wrong.",
    fingerprint=Fingerprint(STEP, digests=["3f277b19d704", "9b9801388692", "ad5522e25f5d"]),
)


@patch.wrap(STEP)
def clip_by_the_gradients(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not self.has_moe_layers or not self.clip_grad > 0:
        return original(self, *args, **kwargs)
    names = vars(sys.modules[STEP.partition(":")[0]])
    take_norm = names[NORM]

    def of_the_gradients(others: Any, expert_tensors: Any, **options: Any) -> Any:
        grads = {name: [weight.grad for weight in some] for name, some in expert_tensors.items()}
        norm = take_norm(others, expert_tensors=grads, **options)
        if grads and not patch.corrected:
            weights = (tensor.data.norm() for some in expert_tensors.values() for tensor in some)
            if max(norm, *weights) > self.clip_grad * (self.loss_scale or 1):
                patch.trigger()
        return norm

    with override_name(names, NORM, of_the_gradients):
        return original(self, *args, **kwargs)
