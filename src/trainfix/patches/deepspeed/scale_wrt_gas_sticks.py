from __future__ import annotations

import contextlib
import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed import _passes
from trainfix.patches.deepspeed._late import came_in_mid_step
from trainfix.patches.deepspeed._outputs import MAKE_HOOK
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-scale-wrt-gas-sticks",
    summary="After `scale_wrt_gas=False`, `loss.backward()` no longer divides by the accumulation "
    "steps",
    symptoms=[SILENT],
    cause="`engine.backward` stores the argument on the engine, where the hooks that divide go on "
    "reading it in later passes.",
    fix="Lets them divide in a `loss.backward()`, if the script divided the loss that it gave the "
    "engine by the accumulation steps, and not this one.",
    affects=releases(
        "deepspeed",
        since=Edge("0.18.4", f"{ENGINE}._backward_prologue_per_tensor", text="_scale_wrt_gas"),
        fixed="0.19.6",
    ),
    meets=rare("both kinds of backward call, mixed", Trait.DEEPSPEED, Trait.ACCUMULATION),
    default_since="0.6.0",
    unpatched="`loss.backward()` did not divide its gradients by the accumulation steps.",
    limits="A script that shares its losses among the micro-batches in another way, such as by a "
    "count of tokens, is left alone. Make every backward call there through the engine.",
    needs=["deepspeed-tensor-backward-scaling"],  # which marks the outputs
    fingerprint=Fingerprint(
        f"{ENGINE}._backward_prologue_per_tensor", digests=["3ce5a9b8e9e6", "68e8b3c046f0"]
    ),
)
patch.wrap(MAKE_HOOK)(_passes.note_the_engine)
_given_a_share: weakref.WeakSet[Any] = weakref.WeakSet()  # engines, in their last backward call


@patch.wrap(f"{ENGINE}.backward")
def note_the_share(
    original: Original, self: Any, loss: Any, retain_graph: bool = False, scale_wrt_gas: bool = True
) -> Any:
    steps, node = self.gradient_accumulation_steps(), getattr(loss, "grad_fn", None)
    _given_a_share.discard(self)
    if steps > 1 and not scale_wrt_gas and _passes.is_divided(node, steps):
        _given_a_share.add(self)
    return original(self, loss, retain_graph, scale_wrt_gas)


# That patch asks whether the hooks will divide.
@patch.wrap(_passes.BACKWARD, outside=["deepspeed-tensor-backward-side-loss"])
def forget_the_argument(original: Original, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    roots = _passes.roots_of(tensors) if _given_a_share else []
    with contextlib.ExitStack() as undo:
        for engine in _passes.reach_of(_passes.edges_of(roots)).engines:
            steps = engine.gradient_accumulation_steps()
            is_stuck = engine in _given_a_share and not engine._scale_wrt_gas
            if not is_stuck or came_in_mid_step(patch, engine):
                continue
            if not all(_passes.is_divided(root.grad_fn, steps) for root in roots):
                undo.enter_context(override_attributes(engine, _scale_wrt_gas=True))
                patch.trigger()
        return original(tensors, *args, **kwargs)
