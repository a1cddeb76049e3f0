from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST
from trainfix.patches.torch.dcp_hidden_step import INIT, KNOWN

patch = Patch(
    "torch-dcp-resume-with-grads",
    summary="A distributed checkpoint restores none of the optimizer's state if a weight has a "
    "gradient, as after a warm-up pass",
    symptoms=[SILENT, CRASH],
    cause="`get_state_dict` makes the state that a checkpoint is read into, but not while there "
    "is a gradient. The load then asks for nothing. Early releases raise instead.",
    fix="Sets the gradients aside while the state is made.",
    affects=releases("torch", since="2.2", open_through=NEWEST),
    meets=occasional("a backward pass before dcp.load"),
    needs=["torch-dcp-hidden-step"],
    default_since="0.7.0",
    errors=["state_dict can only be used if the optimizer states are initialized"],
    unpatched="`get_state_dict` gave no state for the optimizer, so a load restored none.",
    limits="Only for torch's own optimizers, and not for SGD with `dampening`. With any other, "
    "call `zero_grad(set_to_none=True)` before `get_state_dict`.",
    fingerprint=Fingerprint(INIT, digests=["0ff9389b2a97", "ef3853b6f187", "f1b50cf2d890"]),
)


@patch.wrap(INIT, optional=True, outside=["torch-dcp-hidden-step"])  # which undoes the step
def set_gradients_aside(original: Original, optim: Any) -> None:
    inner = getattr(optim, "optimizer", optim)  # accelerate's would step its GradScaler too
    groups = inner.param_groups if _has_known_state(inner) and not inner.state else ()
    weights = (weight for group in groups for weight in group["params"])
    gradients = [(weight, weight.grad) for weight in weights if weight.grad is not None]
    if not gradients:
        original(optim)
        return
    try:
        for weight, _ in gradients:
            weight.grad = None
        original(inner)
    finally:
        for weight, gradient in gradients:
            weight.grad = gradient
    patch.trigger()


def _has_known_state(optimizer: Any) -> bool:
    module = inspect.unwrap(getattr(type(optimizer), "step", len)).__module__
    if module != "torch.optim.sgd":
        return module in KNOWN
    groups = optimizer.param_groups
    return any(g["momentum"] for g in groups) and not any(g["dampening"] for g in groups)
