"""Follow which micro-batches share a step, where Trainer fetches them together (from 4.46)."""

from __future__ import annotations

import functools
from typing import Any, ContextManager

from trainfix.core.declaration import releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._step import filling, origin
from trainfix.patches.transformers._step.run import Run, Window, usual_steps

STEPS_AT_THE_EPOCHS_END = releases(
    "transformers",
    since=Edge("4.47", "transformers.trainer:Trainer", text=r"do_sync_step = \(step \+ 1\)"),
)
STEPS_AT_EVERY_WINDOW = releases(
    "transformers",
    since=Edge("5.27.1", "transformers.trainer:Trainer._run_epoch", text="do_sync_step = True"),
)


def end_with_the_epoch(run: Run) -> bool:
    """Else Trainer counts its windows across epochs."""
    return run.once(STEPS_AT_THE_EPOCHS_END.covers_installed)


def following(run: Run) -> ContextManager[None]:
    trainer, fetch = run.trainer, run.trainer.get_batch_samples
    may_fill = origin.is_librarys(fetch)  # an override may mean a window to be short

    @functools.wraps(fetch)
    def note_window(*args: Any, **kwargs: Any) -> Any:
        fetched = fetch(*args, **kwargs)
        # Old releases of TRL generate text under this name.
        if not (args and hasattr(args[0], "__next__") and isinstance(fetched[0], (list, tuple))):
            return fetched
        batches, count = fetched
        is_whole = _is_one_step(run, len(batches))
        lacking = -len(batches) % trainer.args.gradient_accumulation_steps
        is_short = batches and may_fill and not is_whole
        fillers = filling.fillers(run, batches[-1], lacking) if is_short else []
        is_whole = is_whole or bool(fillers)
        run.fetched += len(batches) + len(fillers)
        run.window = Window(
            list(batches), len(batches) if is_whole else usual_steps(trainer), count
        )
        run.window.is_whole, run.window.fillers = is_whole, len(fillers)
        # The ranks average their gradients at the last, so that has to be a real one.
        return ([*batches[:-1], *fillers, batches[-1]], count) if fillers else fetched

    return override_name(vars(trainer), "get_batch_samples", note_window)


def _is_one_step(run: Run, size: int) -> bool:
    """Whether Trainer steps after these batches, and on no others."""
    steps = run.trainer.args.gradient_accumulation_steps
    if not end_with_the_epoch(run):
        is_short_epoch = size == run.epoch_length and not run.trainer.is_deepspeed_enabled
        return run.fetched % steps == 0 and (size == steps or is_short_epoch)
    if size == steps or run.once(STEPS_AT_EVERY_WINDOW.covers_installed):
        return True
    length = run.epoch_length
    if length is None or (filling.RESUMED_EPOCH in run.fillers and run.fetched + size < length):
        return False
    return bool(size == length % steps)  # else it was fetched too short
