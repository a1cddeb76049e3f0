from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._outputs import MAKE_HOOK
from trainfix.patches.deepspeed._passes import engine_of
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed.tensor_backward_scaling import accumulates

patch = Patch(
    "deepspeed-autograd-grad-divided",
    summary="What `torch.autograd.grad` returns is divided by the accumulation steps",
    symptoms=[SILENT],
    cause="A hook on each of the model's outputs divides its gradient by the accumulation steps, "
    "also in a pass that accumulates nothing. That spoils a gradient penalty, or an attack.",
    fix="Lets the gradient through whole in a pass that adds to none of the engine's weights.",
    affects=releases("deepspeed", since="0.18.3", open_through=NEWEST),
    meets=rare("autograd.grad with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION),
    default_since="0.6.0",
    unpatched="what `torch.autograd.grad` returned was divided by the accumulation steps.",
    limits="If you multiply the result by the accumulation steps yourself, turn this patch off.",
    fingerprint=Fingerprint(
        MAKE_HOOK,
        f"{ENGINE}._backward_prologue_per_tensor",
        digests=["1eb0d0172273", "514b7c41ce33", "d4f884cb0222"],
    ),
)


@patch.wrap(MAKE_HOOK, outside=["deepspeed-tensor-backward-scaling"])  # it has the last word
def divide_only_what_accumulates(original: Original, self: Any, tensor: Any) -> Any:
    hook, engine = original(self, tensor), engine_of(self)
    return hook if engine is None else partial(_pass_on, hook, engine)


def _pass_on(hook: Original, engine: Any, grad: Any) -> Any:
    divided = hook(grad)
    if divided is grad or engine._running_engine_backward or accumulates(engine):
        return divided
    patch.trigger(by=1 - 1 / engine.gradient_accumulation_steps(), of="the gradient")
    return grad
