from __future__ import annotations

import sys
import threading
from typing import Any, Iterator

from trainfix.core.declaration import CRASH, SILENT, Original, Patch, releases
from trainfix.patches.torch._autocast_witness import Witness

AUTOCAST, MODES = "torch.amp.autocast_mode:autocast", "torch.autograd.grad_mode"


def _loses_the_gradient() -> bool:
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        weight = torch.ones(1, 1, dtype=torch.float32, device="cpu", requires_grad=True)
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=True):
            with torch.no_grad():
                weight.mm(weight)
            return not weight.mm(weight).requires_grad


patch = Patch(
    "torch-autocast-no-grad",
    summary="After a `no_grad` forward inside `autocast`, the same weights get no gradient",
    symptoms=[SILENT, CRASH],
    cause="autocast caches each weight's cast until its outermost block ends. A cast made without "
    "gradients has no history, and is reused once they are back on.",
    fix="Empties the cache when gradients come back on. If it may hold casts that have a history, "
    "which must stay shared, it is bypassed while gradients are off instead.",
    affects=releases("torch", since="2.1", fixed="2.11", untested_since="1.6"),
    errors=["element 0 of tensors does not require grad and does not have a grad_fn"],
    unpatched="weights that were first used under `no_grad` got no gradient for the rest of that "
    "`autocast` block.",
    limits="The cache cannot be read, so a correction is logged only if it recurs in later blocks, "
    "for a linear or convolutional layer, in a job that compiles nothing. Trainable float32 "
    "weights may be cast more often: put an evaluation loop inside one `no_grad`, and not the "
    "reverse. Switches in compiled code, or in an `autograd.Function` other than `checkpoint`, "
    "are unseen.",
    probe=_loses_the_gradient,
)
_witness = Witness(patch.trigger)


class _Region:
    """One thread's outermost autocast block."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.enabled: list[bool] = []  # for each open autocast block
        self.recording = self.is_recording()
        self.foreign = False  # gradients were turned off in C++, and will be turned on there
        self.bypassed = self.tainted = False
        self.emptied_at = torch.autograd._get_sequence_nr()
        self.resumed_at: int | None = None  # when gradients first came back on
        self.hook = None if patch.triggered else _witness.watch(self.is_caching)

    def is_caching(self) -> bool:
        """Whether torch by itself would cache a cast here."""
        is_on = _here.region is self and self.enabled[-1]
        return bool(is_on and (self.bypassed or self.torch.is_autocast_cache_enabled()))

    def is_recording(self) -> bool:
        return bool(self.torch.is_grad_enabled() and not self.torch.is_inference_mode_enabled())

    def switch(self, recording: bool) -> None:
        if recording == self.recording:
            self.foreign = recording
        elif self.foreign:
            self.foreign = False
        elif recording:
            self.recording = True
            self._drop_casts_without_history()
        else:
            self.recording = False
            self.guard()

    def guard(self) -> None:
        if self.recording or not any(self.enabled) or not self.torch.is_autocast_cache_enabled():
            return
        # A cast with a history takes a number from autograd.
        if self.torch.autograd._get_sequence_nr() == self.emptied_at:
            self.tainted = True
        else:
            self.bypassed = True
            self.torch.set_autocast_cache_enabled(False)

    def end_bypass(self) -> None:
        if self.bypassed:
            self.bypassed = False
            self.torch.set_autocast_cache_enabled(True)

    def close(self) -> None:
        self.end_bypass()
        if self.hook is not None:
            self.hook.remove()
        if self.resumed_at not in (None, self.torch.autograd._get_sequence_nr()):
            _witness.suspect()

    def _drop_casts_without_history(self) -> None:
        if (self.tainted or self.bypassed) and self.resumed_at is None:
            self.resumed_at = self.torch.autograd._get_sequence_nr()
        self.end_bypass()
        if self.tainted:
            self.torch.clear_autocast_cache()
            self.tainted, self.emptied_at = False, self.torch.autograd._get_sequence_nr()


class _Thread(threading.local):
    region: _Region | None = None


_here = _Thread()


def _is_compiling() -> bool:
    """The compiler switches modes as it works, and must find the cache's flag unchanged."""
    state = getattr(sys.modules.get("torch._guards"), "_TLS", None)
    return bool(getattr(state, "compile_context", None) or getattr(state, "tracing_context", None))


@patch.setup(MODES)
def forget_on_revert(module: object) -> Iterator[None]:
    yield
    if _here.region is not None:
        _here.region.close()
        _here.region = None


@patch.wrap(f"{AUTOCAST}.__enter__")
def enter(original: Original, self: Any) -> Any:
    region = _here.region
    if _is_compiling():
        return original(self)
    if region is None:
        torch = sys.modules["torch"]
        torch.autocast_increment_nesting()
        if torch.autocast_decrement_nesting():  # inside a block that began before the patch
            return original(self)
    else:
        region.end_bypass()  # torch saves the flag here, and restores it on exit
    result = original(self)
    region = _here.region = region or _Region(sys.modules["torch"])
    region.enabled.append(self._enabled)
    region.guard()
    return result


@patch.wrap(f"{AUTOCAST}.__exit__")
def leave(original: Original, *args: Any, **kwargs: Any) -> Any:
    region = _here.region
    if region is None or _is_compiling():
        return original(*args, **kwargs)
    region.end_bypass()
    region.enabled.pop()
    if not region.enabled:
        _here.region = None
        region.close()
    result = original(*args, **kwargs)
    region.guard()
    return result


# `no_grad` goes through `set_grad_enabled`, and TorchScript compiles its methods.
@patch.wrap(f"{MODES}:set_grad_enabled.__init__")
@patch.wrap(f"{MODES}:set_grad_enabled.__call__")
@patch.wrap(f"{MODES}:set_grad_enabled.__enter__")
@patch.wrap(f"{MODES}:set_grad_enabled.__exit__")
@patch.wrap(f"{MODES}:enable_grad.__enter__")
@patch.wrap(f"{MODES}:enable_grad.__exit__")
@patch.wrap(f"{MODES}:inference_mode.__enter__")
@patch.wrap(f"{MODES}:inference_mode.__exit__")
def follow_the_mode(original: Original, *args: Any, **kwargs: Any) -> Any:
    region = _here.region
    if region is None or _is_compiling():
        return original(*args, **kwargs)
    before = region.is_recording()
    result = original(*args, **kwargs)
    if region.is_recording() != before:
        region.switch(not before)
    return result


@patch.wrap("torch.utils.checkpoint:CheckpointFunction.forward", optional=True)
def follow_checkpoint(original: Original, ctx: Any, run_function: Any, *args: Any) -> Any:
    region = _here.region
    if region is None or not region.recording or region.foreign or _is_compiling():
        return original(ctx, run_function, *args)

    # Only around the user's function: torch first saves the cache's flag for the second pass.
    def without_gradients(*inputs: Any) -> Any:
        region.switch(False)
        try:
            return run_function(*inputs)
        finally:
            region.switch(True)

    try:
        return original(ctx, without_gradients, *args)
    finally:
        ctx.run_function = run_function
