from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._pipeline import PIPE_ENGINE
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-pipe-stage-scaling",
    summary="Each earlier pipeline stage divides its gradient by the micro-batch count once more",
    symptoms=[SILENT],
    cause="A hook on the engine's outputs divides by the accumulation steps. Every stage has one, "
    "and the gradient that a stage receives is divided already.",
    fix="Divides on the last stage only.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.19.3"),
    meets=rare("a pipeline of several stages", Trait.ZERO0 | Trait.ZERO1, Trait.PIPELINE),
    shows_as=[FindingKind.ENGINE_WEIGHT],
    default_since="0.4.0",
    unpatched="all pipeline stages but the last got too small a gradient.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8154"],
    fingerprint=Fingerprint(
        PIPE_ENGINE,
        f"{ENGINE}._backward_prologue_per_tensor",
        digests=["5714c66280be", "c29d334398f2"],
    ),
)


@patch.wrap(f"{ENGINE}._backward_prologue_per_tensor")
def divide_on_the_last_stage(original: Original, self: Any, grad: Any) -> Any:
    if not self.pipeline_parallelism or self.is_last_stage():
        return original(self, grad)
    if self.gradient_accumulation_steps() > 1:
        patch.trigger()
    return grad
