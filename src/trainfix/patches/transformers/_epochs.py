"""Follow a `train()` from epoch to epoch, and see whether it resumes inside one."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Callable, TypeVar

from trainfix.core.declaration import Original, Patch


class Epochs:
    def __init__(self, trainer: Any, checkpoint: str | None) -> None:
        self.trainer, self.checkpoint = trainer, checkpoint
        # Set after the callbacks, which may read the loader too. The patch clears it.
        self.awaits_the_loader = False
        self.skips_batches = False  # this epoch goes on where the checkpoint left it


_Run = TypeVar("_Run", bound=Epochs)


def follow(patch: Patch, kind: type[_Run]) -> Callable[[], _Run | None]:
    """Returns the function that gives the run that is going on."""
    current: ContextVar[_Run | None] = ContextVar(patch.id, default=None)

    @patch.wrap("transformers.trainer:Trainer._inner_training_loop")
    def note_the_run(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        token = current.set(kind(self, kwargs.get("resume_from_checkpoint")))
        try:
            return original(self, *args, **kwargs)
        finally:
            current.reset(token)

    @patch.wrap("transformers.trainer_callback:CallbackHandler.on_epoch_begin")
    def note_the_epoch(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        control, run = original(self, *args, **kwargs), current.get()
        if run is not None and run.trainer.callback_handler is self:
            run.awaits_the_loader, run.skips_batches = True, False
        return control

    @patch.wrap("accelerate.data_loader:skip_first_batches")
    def note_the_skip(original: Original, *args: Any, **kwargs: Any) -> Any:
        run = current.get()
        if run is not None and run.checkpoint is not None and run.awaits_the_loader:
            run.skips_batches = True
        return original(*args, **kwargs)

    return current.get
