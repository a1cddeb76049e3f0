from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE

DIVIDE = f"{ENGINE}._backward_prologue_per_tensor"

patch = Patch(
    "deepspeed-ignored-output",
    summary="Backward crashes when the loss ignores one of the model's outputs",
    symptoms=[CRASH],
    cause="A hook on each output divides its gradient by the accumulation steps. An unused output "
    "of an operation with several, such as `chunk`, gets None.",
    fix="Passes the None through.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.18.4"),
    meets=occasional("a loss that ignores a model's output", Trait.DEEPSPEED),
    default_since="0.1.0",
    errors=["unsupported operand type(s) for /: 'NoneType'"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7708"],
    fingerprint=Fingerprint(DIVIDE, digests=["95d63232270e"]),
)


@patch.wrap(DIVIDE)
def pass_none_through(original: Original, self: Any, grad: Any) -> Any:
    if grad is None:
        patch.trigger()
        return None
    return original(self, grad)
