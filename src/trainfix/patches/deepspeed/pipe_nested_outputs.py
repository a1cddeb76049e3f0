from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._outputs import Outputs
from trainfix.patches.deepspeed._targets import ENGINE

DIVIDE = f"{ENGINE}._backward_prologue_per_tensor"

patch = Patch(
    "deepspeed-pipe-nested-outputs",
    summary="A pipeline divides twice by the micro-batch count if its last layer returns a tuple",
    symptoms=[SILENT],
    cause="A hook on each of the last stage's outputs divides its gradient. Where one output is "
    "computed from another, gradients pass both.",
    fix="Divides the loss instead, for such outputs.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.19.6"),
    meets=rare("a pipeline that returns a tuple", Trait.ZERO0 | Trait.ZERO1, Trait.PIPELINE),
    shows_as=[FindingKind.ENGINE_WEIGHT],
    default_since="0.4.0",
    unpatched="part of the gradient was divided by the micro-batch count more than once.",
    limits="A term of the loss that bypasses the last layer's outputs is still not divided.",
    needs=["deepspeed-pipe-stage-scaling"],
    fingerprint=Fingerprint(DIVIDE, digests=["95d63232270e", "68e8b3c046f0"]),
)
# The last stage runs each backward pass straight after its forward pass.
_nested: weakref.WeakSet[Any] = weakref.WeakSet()


@patch.wrap(f"{ENGINE}.forward")
def look_at_the_outputs(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    outputs = original(self, *args, **kwargs)
    if self.pipeline_parallelism and self.is_last_stage():
        is_nested = self.gradient_accumulation_steps() > 1 and _one_feeds_another(outputs)
        (_nested.add if is_nested else _nested.discard)(self)
    return outputs


@patch.wrap(f"{ENGINE}.backward")
def divide_the_loss(original: Original, self: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _nested:
        patch.trigger()
        loss = loss / self.gradient_accumulation_steps()
    return original(self, loss, *args, **kwargs)


@patch.wrap(DIVIDE)
def leave_the_outputs(original: Original, self: Any, grad: Any) -> Any:
    return grad if self in _nested else original(self, grad)


def _one_feeds_another(outputs: Any) -> bool:
    from torch.utils._pytree import tree_flatten

    leaves = tree_flatten(outputs)[0]
    hooked, marks = (
        [leaf for leaf in leaves if getattr(leaf, "grad_fn", None) is not None],
        Outputs(),
    )
    if len(hooked) < 2:
        return False
    repeats = max(marks.mark(tensor) for tensor in hooked) > 1
    return repeats or any(any(marks.feeding(tensor.grad_fn)) for tensor in hooked)
