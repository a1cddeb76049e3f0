"""Keep casts without a history away from code that records gradients, in one autocast block.

The cache can be switched off, which bypasses it, or emptied. What it may hold decides which:

| the cache may hold       | without gradients          | with gradients                       |
|--------------------------|----------------------------|--------------------------------------|
| nothing                  | used                       | used                                 |
| casts with a history     | bypassed, until a loop     | used                                 |
| casts without one        | used                       | emptied; after a loop, when needed   |

A loop, such as evaluation or generation, would otherwise cast every weight on every pass.
"""

from __future__ import annotations

import threading
from typing import Any

from trainfix.patches.torch._autocast_cache import clear_but_keep_histories, is_cacheable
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
        self._has_history = False  # a tainted cache may also hold casts with one
        self._in_loop = False
        self._emptied_at = self._next_node()
        self._resumed_at: int | None = None  # when gradients last came back on
        self._recorded_after_resume = False
        self._called: dict[int, Any] = {}  # the modules seen since gradients were last recorded
        self._hook: Any = None
        self._witness_hook = witness.watch(self._is_caching) if witness else None

    def is_recording(self) -> bool:
        return bool(self._torch.is_grad_enabled() and not self._torch.is_inference_mode_enabled())

    def switch(self, recording: bool) -> None:
        """Gradients have been turned on or off."""
        if recording == self.recording:
            self.foreign = recording
            return
        if self.foreign:
            self.foreign = False
            return
        self.recording = recording
        if recording and (self._tainted or self.bypassed):
            self._resumed_at = self._next_node()
        elif not recording and self._resumed_at is not None:
            if self._resumed_at != self._next_node():
                self._recorded_after_resume = True
                if not self._tainted:
                    self._called.clear()
            elif self._resumed_at == self._emptied_at:  # the cache was emptied for nothing
                self._in_loop = True
        self.release()
        self.guard()

    def guard(self) -> None:
        """Follow the table above. torch's flag must be as the script set it."""
        if self.recording != self._tainted:  # the cache suits this mode
            return
        is_used = any(self.enabled) and self._torch.is_autocast_cache_enabled()
        if not self.recording:
            if is_used and self._next_node() == self._emptied_at:
                self._tainted = True
            elif is_used:
                self._bypass()
                if not self.checkpoints:  # gradients always follow one
                    self._hook = watch_calls(self._look_for_a_loop)
        elif not self._in_loop:
            self._empty()
        elif is_used:
            self._hook = watch_calls(self._empty_if_needed)
            if self._hook is None:
                self._empty()
            else:
                self._bypass()

    def release(self) -> None:
        """Give torch's flag back the value that the script set."""
        if self.bypassed:
            self.bypassed = False
            self._torch.set_autocast_cache_enabled(True)
            self._stop_watching()

    def close(self) -> None:
        self.release()
        if self._witness_hook is not None:
            self._witness_hook.remove()
        went_on = self._recorded_after_resume or self._resumed_at not in (None, self._next_node())
        if went_on and self._witness:
            self._witness.suspect()

    def _bypass(self) -> None:
        self.bypassed = True
        self._torch.set_autocast_cache_enabled(False)

    def _stop_watching(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            self._hook = None

    def _look_for_a_loop(self, module: Any) -> None:
        """A second call of a layer ends the search. Frozen weights never use the cache."""
        if threading.get_ident() != self._thread:
            return
        if id(module) not in self._called:
            self._called[id(module)] = module
        elif module._parameters:
            self._stop_watching()
            if any(map(_has_cacheable_weights, self._called.values())):
                self.release()
                self._tainted = self._has_history = self._in_loop = True

    def _empty_if_needed(self, module: Any) -> None:
        if threading.get_ident() != self._thread or not (module._parameters or module._modules):
            return
        self._called[id(module)] = module
        if _has_cacheable_weights(module) and self.is_recording() and self.enabled[-1]:
            self.release()
            self._empty()

    def _empty(self) -> None:
        if not self._has_history:
            self._torch.clear_autocast_cache()
            self._emptied_at = self._next_node()
        elif self.is_recording() and self.enabled[-1]:
            clear_but_keep_histories(self._called.values())
        else:
            self._torch.clear_autocast_cache()
        self._tainted = self._has_history = self._in_loop = False
        self._called.clear()

    def _is_caching(self) -> bool:
        """Whether torch by itself would cache a cast here."""
        is_on = threading.get_ident() == self._thread and self.enabled[-1]
        return bool(is_on and (self.bypassed or self._torch.is_autocast_cache_enabled()))


def _has_cacheable_weights(module: Any) -> bool:
    return any(map(is_cacheable, module._parameters.values()))
