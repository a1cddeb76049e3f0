from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, RaisedElsewhere, Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._outputs import MAKE_HOOK, announce_every_pass
from trainfix.patches.deepspeed._targets import ENGINE

HOOK_STATE = "deepspeed.runtime.base_optimizer:BackwardHookStateManager"

patch = Patch(
    "deepspeed-tensor-backward-repeated",
    summary="A second `loss.backward()`, with no forward call between, loses its gradients",
    symptoms=[SILENT, CRASH],
    cause="Each pass queues a callback that reduces its last gradients. The note that one is "
    "queued is cleared only by the next forward call, so a second pass queues none.",
    fix="Clears the note when a pass begins and no other is under way.",
    affects=releases("deepspeed", since="0.18.5", open_through=NEWEST),
    meets=rare("two loss.backward() calls in a row", Trait.DEEPSPEED),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    errors=[
        "has already been reduced",
        RaisedElsewhere("unknown parameter type"),
        "KeyError: 0",
        "'NoneType' object is not iterable",
    ],
    unpatched="the gradients of a second `loss.backward()` in a row were lost.",
    needs=[
        "deepspeed-offload-accumulation",
        "deepspeed-zero-repeated-backward",
        "deepspeed-zero3-unused-grads",
    ],
    fingerprint=Fingerprint(HOOK_STATE, digests=["af5799e11ae9", "d9560344ebda"]),
)

_cleared: weakref.WeakSet[Any] = weakref.WeakSet()  # hook states, until their pass ends
patch.wrap(MAKE_HOOK)(announce_every_pass)


@patch.wrap(f"{HOOK_STATE}.enter_backward")
def forget_the_spent_callback(original: Original, self: Any) -> None:
    if self.post_backward_callback_queued and not self.backward_active_depth:
        self.post_backward_callback_queued = False
        _cleared.add(self)
    original(self)


@patch.wrap(f"{ENGINE}._backward_epilogue")
def notice_the_bug(original: Original, self: Any) -> None:
    state = getattr(self.optimizer, "_backward_hook_state", None)
    if state is not None and state in _cleared:
        _cleared.discard(state)
        reduces = getattr(self.optimizer, "partition_gradients", True)  # ZeRO-1: only at the last
        matters = reduces or self.is_gradient_accumulation_boundary()
        if matters and not self._running_engine_backward:  # that call finishes the pass itself
            patch.trigger()
    original(self)
