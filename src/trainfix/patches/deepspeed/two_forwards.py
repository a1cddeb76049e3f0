from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-two-forwards",
    summary="`loss.backward()` is never finished if the loss comes from two forward calls",
    symptoms=[SILENT, CRASH],
    cause="The outputs of each forward call begin the backward pass anew. ZeRO counts that as "
    "nesting, takes it for an interrupted pass, and reduces nothing.",
    fix="Counts one beginning for each pass of autograd.",
    affects=releases("deepspeed", since="0.19.6", open_through=NEWEST),
    meets=occasional("one loss from two forward calls", Trait.DEEPSPEED),
    shows_as=WRONG_GRADIENT,
    default_since="0.4.0",
    errors=[
        "KeyError: 0",
        RaisedElsewhere("unknown parameter type"),
        "Gradient computed twice for this partition",
        "'NoneType' object is not iterable",
    ],
    unpatched="the gradients of a loss from several forward calls were not reduced.",
    limits="A forward call of the engine that is itself inside a reentrant checkpoint still counts "
    "twice. Call `engine.backward(loss)` there.",
    fingerprint=Fingerprint(
        f"{ENGINE}._backward_post_hook", digests=["056093b4ee98", "81a483614141"]
    ),
)
_begun: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # the pass, by engine


@patch.wrap(f"{ENGINE}._backward_prologue")
def begin_once(original: Original, self: Any) -> None:
    import torch

    depth = getattr(self.optimizer, "_backward_active_depth", None)
    original(self)
    if depth is None or not self._support_torch_style_backward:
        return
    this_pass = torch._C._current_graph_task_id()
    if this_pass == _begun.get(self) != -1 and self.optimizer._backward_active_depth > depth > 0:
        # After `engine.backward` too: the count that is left over would spoil a later pass.
        self.optimizer.exit_backward()
        if not self._running_engine_backward:
            patch.trigger()
    _begun[self] = this_pass
