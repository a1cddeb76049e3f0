"""Make Trainer step at a short window, by filling that up with micro-batches that it only counts.

Whether it steps is decided by a local counter, which nothing else reaches.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Dict, Iterator

from trainfix.core.declaration import Patch
from trainfix.patches._lending import lent
from trainfix.patches.transformers._run import Run, engine_of

EVERY_EPOCH, RESUMED_EPOCH, STREAM = "every epoch", "the resumed epoch", "a stream"
_DIVISOR = "current_gradient_accumulation_steps"  # Trainer has counted the empty ones into it


class _EmptyBatch(Dict[str, Any]):
    pass


@contextlib.contextmanager
def filling(run: Run, patch: Patch, at_the_end_of: str) -> Iterator[None]:
    trainer, training_step = run.trainer, run.trainer.training_step

    @functools.wraps(training_step)
    def skip_the_empty(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        window = run.window
        if window and window.is_filled_up and hasattr(trainer, _DIVISOR):
            setattr(trainer, _DIVISOR, window.steps)
        if not isinstance(inputs, _EmptyBatch):
            return training_step(model, inputs, *args, **kwargs)
        import torch

        if engine_of(trainer) is not None:
            engine_of(trainer).micro_steps += 1
        return torch.zeros((), device=trainer.args.device)

    run.fillers[at_the_end_of] = patch
    with lent(vars(trainer), "training_step", skip_the_empty):
        yield


def filler_of(run: Run) -> Patch | None:
    length = run.epoch_length
    if length is None:
        return run.fillers.get(STREAM)
    if length <= run.trainer.args.gradient_accumulation_steps:  # Trainer steps by itself
        return None
    return run.fillers.get(RESUMED_EPOCH) or run.fillers.get(EVERY_EPOCH)


def empty_batches(run: Run, like: Any, count: int) -> list[Any]:
    """They keep its names, under which Trainer looks for tokens to count."""
    patch = filler_of(run) if count else None
    if patch is None:
        return []
    patch.trigger()
    items = like.items() if hasattr(like, "items") else ()
    return [_EmptyBatch({name: one[:0] for name, one in items if getattr(one, "ndim", 0)})] * count
