"""What `limits` leaves out. They all come from a cache that cannot be read.

Evaluation and generation cast a trainable float32 weight twice. If they call no `nn.Module`, or the
job compiles something, they cast it on every pass, unless their one `no_grad` starts the block.

A tensor that is used more than once in a block gets a second cast, and so other last bits, if:
- two `no_grad` parts have nothing recorded between them, the second calls a trainable float32
  layer, and the tensor is then used before any module with weights is called; or
- it is used before and after a part that calls a layer twice, and is a subclass, is under a
  `torch.func` transform, is hidden by `gc.freeze`, or is a plain leaf in a job that had none
  outside its modules at the last such part.

A job that has such leaves searches Python's objects once for each such part.
"""

from __future__ import annotations

import sys
import threading
from typing import Any, Iterator

from trainfix.core.bug import FindingKind, Traceback, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Original, Patch, releases
from trainfix.patches.torch._autocast_block import Block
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
    fix="Drops those casts before gradients are recorded again. If the cache may hold casts that "
    "have a history, which must stay shared, the first pass without gradients bypasses it.",
    affects=releases("torch", since="2.1", fixed="2.11", untested_since="1.6"),
    meets=occasional("a no_grad forward inside autocast", Trait.MIXED_PRECISION),
    shows_as=[FindingKind.NO_GRADIENT],
    traceback=Traceback(
        is_like_a_slip=True, explained_by="transformers-checkpointing-frozen-input"
    ),
    default_since="0.4.0",
    errors=["element 0 of tensors does not require grad and does not have a grad_fn"],
    unpatched="weights that were first used under `no_grad` got no gradient for the rest of that "
    "`autocast` block.",
    limits="It acts only where gradients are turned off inside an `autocast` block. There a "
    "float32 weight may be cast twice, and in rare layouts its gradient gets other last bits. It "
    "misses switches inside compiled code or your own `autograd.Function`. A correction is logged "
    "only if it recurs, for a linear or convolutional layer, in a job that compiles nothing.",
    probe=_loses_the_gradient,
)
_witness = Witness(patch.trigger)


class _Thread(threading.local):
    block: Block | None = None


_here = _Thread()


def _is_compiling() -> bool:
    """The compiler switches modes as it works, and must find the cache's flag unchanged."""
    guards = sys.modules.get("torch._guards")
    if guards is None:
        return False
    state = guards._TLS.__dict__
    return bool(state.get("compile_context") or state.get("tracing_context"))


@patch.setup(MODES)
def forget_on_revert(module: object) -> Iterator[None]:
    yield
    if _here.block is not None:
        _here.block.close()
        _here.block = None


@patch.wrap(f"{AUTOCAST}.__init__")
def inherit_the_scripts_flag(original: Original, *args: Any, **kwargs: Any) -> Any:
    """`cache_enabled` defaults to the flag of the moment."""
    block = _here.block
    if block is None or not block.bypassed or _is_compiling():
        return original(*args, **kwargs)
    set_flag = sys.modules["torch"].set_autocast_cache_enabled
    set_flag(True)
    try:
        return original(*args, **kwargs)
    finally:
        set_flag(False)


@patch.wrap(f"{AUTOCAST}.__enter__")
def enter(original: Original, self: Any) -> Any:
    if _is_compiling():
        return original(self)
    block, torch = _here.block, sys.modules["torch"]
    if block is None:
        torch.autocast_increment_nesting()
        if torch.autocast_decrement_nesting():  # inside a block that began before the patch
            return original(self)
    else:
        block.release()  # torch saves the flag here, and restores it on exit
    result = original(self)
    if block is None:
        block = _here.block = Block(torch, None if patch.triggered else _witness)
    block.enabled.append(self._enabled)
    block.guard()
    return result


@patch.wrap(f"{AUTOCAST}.__exit__")
def leave(original: Original, *args: Any, **kwargs: Any) -> Any:
    block = _here.block
    if block is None or _is_compiling():
        return original(*args, **kwargs)
    block.enabled.pop()
    if not block.enabled:
        _here.block = None
        block.close()
        return original(*args, **kwargs)
    block.release()
    result = original(*args, **kwargs)
    block.guard()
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
    block = _here.block
    if block is None:
        return original(*args, **kwargs)
    before = block.is_recording()
    result = original(*args, **kwargs)
    if block.is_recording() != before and not _is_compiling():
        block.switch(not before)
    return result


@patch.wrap("torch.utils.checkpoint:CheckpointFunction.forward", optional=True)
def follow_checkpoint(original: Original, ctx: Any, run_function: Any, *args: Any) -> Any:
    block = _here.block
    if block is None or not block.recording or block.foreign or _is_compiling():
        return original(ctx, run_function, *args)

    def without_gradients(*inputs: Any) -> Any:
        block.checkpoints += 1
        block.switch(False)
        try:
            return run_function(*inputs)
        finally:
            block.checkpoints -= 1
            block.switch(True)

    block.release()  # torch first saves the cache's flag for the second pass
    try:
        return original(ctx, without_gradients, *args)
    finally:
        ctx.run_function = run_function
        block.release()
        block.guard()
