"""Follow which micro-batches share a step, where Trainer fetches them together (from 4.46)."""

from __future__ import annotations

from typing import Any

from trainfix.core.declaration import Original, releases
from trainfix.patches.transformers._filling import RESUMED_EPOCH, empty_batches
from trainfix.patches.transformers._run import Run, Window, current_run

FETCH = "transformers.trainer:Trainer.get_batch_samples"
FETCHES_WINDOWS = releases("transformers", since="4.46")
STEPS_AT_THE_EPOCHS_END = releases("transformers", since="4.47")
STEPS_AT_EVERY_WINDOW = releases("transformers", since="5.27.1")


def note_window(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    run = current_run(self)
    if run is None or run.is_fetching:
        return original(self, *args, **kwargs)
    run.is_fetching = True
    try:
        batches, count = original(self, *args, **kwargs)
    finally:
        run.is_fetching = False
    is_whole = _is_one_step(run, len(batches))
    lacking = -len(batches) % self.args.gradient_accumulation_steps
    # An override would take the empty ones for real.
    is_stock = getattr(self.get_batch_samples, "__module__", "") == "transformers.trainer"
    may_fill = is_stock and not is_whole
    empty = empty_batches(run, batches[-1], lacking) if batches and may_fill else []
    is_whole = is_whole or bool(empty)
    run.fetched += len(batches) + len(empty)
    run.window = Window(list(batches), len(batches) if is_whole else usual_steps(self), count)
    run.window.is_whole, run.window.is_filled_up = is_whole, bool(empty)
    # The ranks average their gradients at the last, so that has to be a real one.
    return [*batches[:-1], *empty, batches[-1]] if empty else batches, count


def usual_steps(trainer: Any) -> int:
    steps = trainer.args.gradient_accumulation_steps
    return int(getattr(trainer, "current_gradient_accumulation_steps", steps))


def _is_one_step(run: Run, size: int) -> bool:
    """Whether Trainer steps after these batches, and on no others."""
    steps, length = run.trainer.args.gradient_accumulation_steps, run.epoch_length
    if not run.once(STEPS_AT_THE_EPOCHS_END.covers_installed):  # it counts across epochs
        is_short_epoch = size == length and not run.trainer.is_deepspeed_enabled
        return run.fetched % steps == 0 and (size == steps or is_short_epoch)
    if size == steps or run.once(STEPS_AT_EVERY_WINDOW.covers_installed):
        return True
    if length is None or (RESUMED_EPOCH in run.fillers and run.fetched + size < length):
        return False
    return bool(size == length % steps)  # else it was fetched too short
