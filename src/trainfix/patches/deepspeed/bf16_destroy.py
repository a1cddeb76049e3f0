from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

DESTROY = "deepspeed.runtime.bf16_optimizer:BF16_Optimizer.destroy"

patch = Patch(
    "deepspeed-bf16-destroy",
    summary="A bf16 engine with no optimizer, such as a reference model's, cannot be destroyed",
    symptoms=[CRASH],
    cause="`destroy` walks the optimizer's groups, which were never built for the placeholder "
    "that stands in for a missing optimizer.",
    fix="Skips the optimizer's part, which has nothing to release. The engine's part still runs.",
    affects=releases("deepspeed", since="0.14.5", fixed="0.18.4"),
    meets=rare("destroying a bf16 reference model", Trait.DEEPSPEED, Trait.BF16),
    traceback=Traceback(through=r"in destroy\b"),
    default_since="0.1.0",
    errors=["IndexError: list index out of range"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7752"],
    fingerprint=Fingerprint(DESTROY, digests=["9d023cb6a54f"]),
)


@patch.wrap(DESTROY)
def skip_the_placeholder(original: Original, self: Any) -> None:
    if self.using_real_optimizer:
        original(self)
    else:
        patch.trigger()
