from __future__ import annotations

import contextlib
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _passes
from trainfix.patches.deepspeed._late import came_in_mid_step
from trainfix.patches.deepspeed._outputs import MAKE_HOOK
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import pretending

patch = Patch(
    "deepspeed-scale-wrt-gas-sticks",
    summary="After `scale_wrt_gas=False`, `loss.backward()` no longer divides by the accumulation "
    "steps",
    symptoms=[SILENT],
    cause="`engine.backward` stores the argument on the engine, where the hooks that divide go on "
    "reading it in later passes.",
    fix="Lets them divide in a `loss.backward()`, unless that loss was itself just divided by the "
    "accumulation steps.",
    affects=releases("deepspeed", since="0.18.4", fixed="0.19.6"),
    unpatched="`loss.backward()` did not divide its gradients by the accumulation steps.",
    limits="If you share such a loss among the micro-batches in another way, such as by a count of "
    "tokens, call `engine.backward(loss, scale_wrt_gas=False)` for it too.",
    needs=["deepspeed-tensor-backward-scaling"],  # which marks the outputs
    fingerprint=Fingerprint(f"{ENGINE}._backward_prologue_per_tensor", digests=[]),
)
patch.wrap(MAKE_HOOK)(_passes.note_the_engine)


# That patch asks whether the hooks will divide.
@patch.wrap(_passes.BACKWARD, outside=["deepspeed-tensor-backward-side-loss"])
def forget_the_argument(original: Original, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    roots = _passes.roots_of(tensors)
    with contextlib.ExitStack() as undo:
        for engine in _passes.reach_of(roots).engines:
            steps = engine.gradient_accumulation_steps()
            if engine._scale_wrt_gas or came_in_mid_step(patch, engine):
                continue
            if not all(_is_divided(root.grad_fn, steps) for root in roots):
                undo.enter_context(pretending(engine, _scale_wrt_gas=True))
                patch.trigger()
        return original(tensors, *args, **kwargs)


def _is_divided(node: Any, steps: int) -> bool:
    """Whether one of the loss's last operations, which only scale it, takes a step's share."""
    while node is not None and node.name().startswith(("Div", "Mul", "ToCopy")):
        number = getattr(node, "_saved_other", None)
        if number is not None and not getattr(number, "ndim", 0):
            share = steps if node.name().startswith("Div") else 1 / steps
            if float(number) == share:
                return True
        node = node.next_functions[0][0]
    return False
