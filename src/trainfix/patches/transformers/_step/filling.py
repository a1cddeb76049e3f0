"""Make Trainer step at a short window, by filling that up with micro-batches that it only counts.

Whether it steps is decided by a local counter, which nothing else reaches. No method or callback
is called for a filler.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, ContextManager, Dict

from trainfix.core.declaration import Patch
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._step.run import Run

EVERY_EPOCH, RESUMED_EPOCH, STREAM = "every epoch", "the resumed epoch", "a stream"
OF_THE_STEPS = "an epoch's steps"
_DIVISOR = "current_gradient_accumulation_steps"
_TAKE_A_BATCH = ("floating_point_ops", "_track_num_input_tokens")


class _Filler(Dict[str, Any]):
    pass


def at_the_end_of(what: str, patch: Patch, run: Run) -> ContextManager[None]:
    return override_name(run.fillers, what, patch)


def patch_that_fills(run: Run) -> Patch | None:
    length = run.epoch_length
    if length is None:
        return run.fillers.get(STREAM)
    if length <= run.trainer.args.gradient_accumulation_steps:  # Trainer steps by itself
        return None
    return run.fillers.get(RESUMED_EPOCH) or run.fillers.get(EVERY_EPOCH)


def fillers(run: Run, like: Any, count: int) -> list[Any]:
    """They keep its names, under which Trainer's loop looks for tokens to count."""
    patch = patch_that_fills(run) if count else None
    if patch is None:
        return []
    length, steps = run.epoch_length, run.trainer.args.gradient_accumulation_steps
    patch.trigger(by=1 / math.ceil(length / steps) if length else None, of=OF_THE_STEPS)
    run.once(_hide, run)
    items = like.items() if hasattr(like, "items") else ()
    return [_Filler({name: part[:0] for name, part in items if getattr(part, "ndim", 0)})] * count


def is_filler(inputs: Any) -> bool:
    return isinstance(inputs, _Filler)


def skip(run: Run) -> Any:
    """In the place of `training_step`."""
    import torch

    run.is_at_filler = True
    if run.engine is not None:
        run.engine.micro_steps += 1
    return torch.zeros((), device=run.trainer.args.device)


def _hide(run: Run) -> None:
    trainer, handler = run.trainer, run.trainer.callback_handler

    def override(owner: Any, name: str, fix: Callable[..., Any]) -> None:
        method = getattr(owner, name)
        replacement = functools.wraps(method)(functools.partial(fix, method))
        run.overrides.enter_context(override_name(vars(owner), name, replacement))

    def unless_given_one(method: Callable[..., Any], inputs: Any) -> Any:
        return 0 if is_filler(inputs) else method(inputs)

    def unless_after_one(event: Callable[..., Any], args: Any, state: Any, control: Any) -> Any:
        was_filler, run.is_at_filler = run.is_at_filler, False
        return control if was_filler else event(args, state, control)

    def with_the_real_size(event: Callable[..., Any], *args: Any) -> Any:
        take_out_of_the_divisor(run)
        return event(*args)

    def with_the_real_epoch(event: Callable[..., Any], args: Any, state: Any, control: Any) -> Any:
        if run.window is not None and run.window.fillers:
            length = run.epoch_length or args.max_steps * args.gradient_accumulation_steps
            state.epoch = (round(state.epoch * length) - run.window.fillers) / length
        return event(args, state, control)

    for name in _TAKE_A_BATCH:
        if hasattr(trainer, name):
            override(trainer, name, unless_given_one)
    override(handler, "on_substep_end", unless_after_one)
    override(handler, "on_step_begin", with_the_real_size)
    override(handler, "on_step_end", with_the_real_epoch)


def take_out_of_the_divisor(run: Run) -> None:
    """Trainer has counted the fillers into it."""
    if run.window is not None and run.window.fillers and hasattr(run.trainer, _DIVISOR):
        setattr(run.trainer, _DIVISOR, run.window.steps)
