"""Keep casts without a history away from code that records gradients, in one autocast block.

The cache can be bypassed, by switching it off, or cleared. What it may hold decides which:

    the cache may hold      without gradients                with gradients
    nothing                 used                             used
    casts with a history    bypassed, until a layer repeats  used
    casts without one       used                             cleared

A layer repeats in generation, which would otherwise cast every weight for every token. Between
the batches of an evaluation gradients are on but unused, so there the clearing waits for a layer.
Until then casts are not shared, so it waits only in a loop that is seen to call trainable layers.
"""

from __future__ import annotations

import threading
from typing import Any

from trainfix.patches.torch._autocast_cache import clear_but_keep_histories, has_cacheable_weights
from trainfix.patches.torch._autocast_witness import Witness
from trainfix.patches.torch._module_calls import watch_calls


class Block:
    """One thread's outermost autocast block."""

    def __init__(self, torch: Any, witness: Witness | None) -> None:
        self._torch, self._witness = torch, witness
        self._next_node = torch.autograd._get_sequence_nr  # a cast with a history takes a number
        self._thread = threading.get_ident()
        self.enabled: list[bool] = []  # for each open autocast block
        self.recording = self.is_recording()
        self.foreign = False  # gradients were turned off in C++, and will be turned on there
        self.bypassed = False
        self.checkpoints = 0  # how many reentrant ones are in their first pass
        self._tainted = False  # the cache may hold casts without a history
        self._mixed = False  # and casts with one too
        self._cleared_at = self._next_node()
        self._resumed_at: int | None = None  # when gradients last came back on
        self._idle_gaps = 0  # how often in a row nothing was recorded until they went off again
        self._is_evaluating = False  # and a layer with cacheable weights was called after that
        self._has_gone_on = False  # something was, at some time
        self._layers: dict[int, Any] = {}  # those called since anything was recorded
        self._hook: Any = None
        self._evaluation_hook: Any = None
        self._witness_hook = witness.watch(self._is_caching) if witness else None

    def is_recording(self) -> bool:
        return bool(self._torch.is_grad_enabled() and not self._torch.is_inference_mode_enabled())

    def switch(self, recording: bool) -> None:
        """Gradients have been turned on or off."""
        if recording == self.recording or self.foreign:
            self.foreign = recording and self.recording
            return
        self.recording = recording
        self._stop_looking_for_evaluation()
        if not recording and self._resumed_at is not None:
            self._note_the_gap()
        is_resuming = recording and (self._tainted or self.bypassed)
        self.release()
        self.guard()
        if is_resuming:
            self._resumed_at = self._next_node()

    def guard(self) -> None:
        """Follow the table above. torch's flag must be as the script set it."""
        if self.recording != self._tainted:  # the cache suits this mode
            return
        if not any(self.enabled) or not self._torch.is_autocast_cache_enabled():
            return
        if self.recording:
            self._hook = watch_calls(self._clear_for_a_layer) if self._is_evaluating else None
            if self._hook is not None or not self._clear():
                self._bypass()
        elif self._next_node() == self._cleared_at:
            self._tainted = True
        else:
            self._bypass()
            if self.enabled[-1] and not self.checkpoints:  # gradients always follow a checkpoint
                self._hook = watch_calls(self._look_for_a_repeat)

    def release(self) -> None:
        """Give torch's flag back the value that the script set."""
        if self.bypassed:
            self.bypassed = False
            self._torch.set_autocast_cache_enabled(True)
            self._stop_watching()

    def close(self) -> None:
        self.release()
        self._stop_looking_for_evaluation()
        if self._witness_hook is not None:
            self._witness_hook.remove()
        has_gone_on = self._has_gone_on or self._resumed_at not in (None, self._next_node())
        if has_gone_on and self._witness:
            self._witness.suspect()

    def _note_the_gap(self) -> None:
        """Gradients go off again. Was anything recorded while they were on?"""
        if self._resumed_at != self._next_node():
            self._idle_gaps, self._is_evaluating, self._has_gone_on = 0, False, True
            self._layers.clear()
            return
        self._idle_gaps += 1
        is_due = not self._idle_gaps & (self._idle_gaps - 1)  # 1, 2, 4: a frozen model has no end
        if is_due and not self._is_evaluating:
            self._evaluation_hook = watch_calls(self._look_for_evaluation)

    def _look_for_evaluation(self, module: Any) -> None:
        if threading.get_ident() == self._thread and has_cacheable_weights(module):
            self._is_evaluating = True
            self._stop_looking_for_evaluation()

    def _stop_looking_for_evaluation(self) -> None:
        if self._evaluation_hook is not None:
            self._evaluation_hook.remove()
            self._evaluation_hook = None

    def _bypass(self) -> None:
        self.bypassed = True
        self._torch.set_autocast_cache_enabled(False)

    def _stop_watching(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            self._hook = None

    def _look_for_a_repeat(self, module: Any) -> None:
        if not module._parameters or threading.get_ident() != self._thread:
            return
        if id(module) not in self._layers:
            self._layers[id(module)] = module
            return
        self._stop_watching()
        if any(map(has_cacheable_weights, self._layers.values())):  # frozen ones never are cached
            self.release()
            self._tainted = self._mixed = True

    def _clear_for_a_layer(self, module: Any) -> None:
        """Any with weights: it may use a child's itself, or be frozen and cast a leaf input."""
        is_here = threading.get_ident() == self._thread
        if is_here and self.is_recording() and next(module.parameters(), None) is not None:
            self._is_evaluating = False
            self.release()
            self.guard()

    def _clear(self) -> bool:
        """False if that must wait, because the casts with a history are out of reach here."""
        if not self._mixed:
            self._torch.clear_autocast_cache()
            self._cleared_at = self._next_node()
        elif self.enabled[-1]:
            clear_but_keep_histories()
        else:
            return False
        self._tainted = self._mixed = False
        return True

    def _is_caching(self) -> bool:
        """Whether torch by itself would cache a cast here."""
        is_on = threading.get_ident() == self._thread and self.enabled[-1]
        return bool(is_on and (self.bypassed or self._torch.is_autocast_cache_enabled()))
