"""What the patches of Trainer's accumulation know of the `train()` that is going on."""

from __future__ import annotations

import contextlib
import contextvars
from typing import Any, Callable, Iterator

from trainfix.core.declaration import Patch
from trainfix.patches.transformers._loader import loader_of

LOOP = "transformers.trainer:Trainer._inner_training_loop"

_current: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)


class Window:
    """The micro-batches that are to share one optimizer step."""

    def __init__(self, batches: list[Any], steps: int, count: Any = None) -> None:
        """steps: what the mean over one of them is divided by. count: Trainer's, of the labels."""
        self.batches, self.steps, self.count = batches, steps, count
        self.is_whole = True  # else its step takes in others, which cannot be seen
        self.is_filled_up = False
        self.totals: dict[str, Any] = {}
        self._labels_as_fetched: dict[int, tuple[Any, int]] = {}  # by the id of their batch
        for batch in batches:
            self.note_labels(batch)

    def note_labels(self, batch: Any) -> None:
        labels = batch.get("labels") if hasattr(batch, "get") else None
        if hasattr(labels, "is_inference"):
            self._labels_as_fetched[id(batch)] = labels, _edits_of(labels)

    def was_fetched_with(self, labels: Any) -> bool:
        """Whether these are a batch's labels, neither replaced nor edited since."""
        noted = self._labels_as_fetched.values()
        return any(labels is one and edits == _edits_of(one) for one, edits in noted)

    def enter(self, inputs: Any) -> bool:
        """A micro-batch begins. Returns whether it is one of these."""
        return any(inputs is batch for batch in self.batches)

    def all_batches(self, of_tokens: bool, at_any_cost: bool = False) -> list[Any] | None:
        """The arguments say how much it is worth to fetch any that Trainer has not."""
        return self.batches if self.is_whole else None


def _edits_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


class Run:
    def __init__(self, trainer: Any) -> None:
        self.trainer, self.compute_loss = trainer, trainer.compute_loss
        self.rules: list[tuple[int, Callable[[Any], None]]] = []
        self.window: Window | None = None
        self.micro_batch: Any = None
        self.fetched = 0
        self.is_fetching = self.skips_first_label = self.counts_first_label_again = False
        self.is_of_old_signature = self.would_have_crashed = self.edits_labels = False
        self.scores_every_label: Any = True  # so far; then a flag on the labels' device
        self.fillers: dict[str, Patch] = {}  # by the kind of short window that each fills up
        self._unread: dict[Patch, tuple[int, Any]] = {}
        self._answers: dict[Any, Any] = {}

    def once(self, ask: Callable[..., Any], *args: Any) -> Any:
        """For an answer that is too slow to work out at every micro-batch."""
        key = (ask, *map(id, args))
        if key not in self._answers:
            self._answers[key] = ask(*args), args  # kept, so that their ids stay theirs
        return self._answers[key][0]

    @property
    def epoch_length(self) -> int | None:
        """In micro-batches, with those that a resumed run skips."""
        try:
            return len(loader_of(self.trainer))
        except TypeError:
            return None

    @property
    def splits_rows(self) -> bool:
        """Whether devices share rows, so that the ranks' counts do not simply add up."""
        return bool(self.once(_splits_rows, self.trainer))

    def trigger_if(self, patch: Patch, differs: Any) -> None:
        """A flag on a device is read ever more rarely, and at the end, since reading waits."""
        seen, flag = self._unread.get(patch, (0, False))
        if flag is True:
            return
        seen, flag = seen + 1, differs | flag
        if not isinstance(flag, bool) and (flag.device.type == "cpu" or not seen & (seen - 1)):
            flag = flag.tolist()
        self._unread[patch] = seen, flag
        if flag is True:
            patch.trigger()

    def end(self) -> None:
        for patch, (_, flag) in self._unread.items():
            if flag:
                patch.trigger()


def _splits_rows(trainer: Any) -> bool:
    layout = getattr(trainer.accelerator, "parallelism_config", None)
    sizes = [trainer.args.n_gpu, getattr(layout, "non_data_parallel_size", 1)]
    sizes += [getattr(trainer, f"get_{kind}_size", int)() for kind in ("tp", "cp", "sp")]
    return max(sizes) > 1 or bool(getattr(trainer, "is_tp_enabled", False))


def engine_of(trainer: Any) -> Any:
    wrapper = getattr(trainer.accelerator, "deepspeed_engine_wrapped", None)
    return wrapper.engine if trainer.is_deepspeed_enabled and wrapper else None


def current_run(trainer: Any = None) -> Run | None:
    """None for a run that began before the patches came, or in a loop of the user's own."""
    run = _current.get()
    return run if run is not None and (trainer is None or run.trainer is trainer) else None


@contextlib.contextmanager
def running(trainer: Any) -> Iterator[Run]:
    """Every patch enters this, and the outermost begins the run."""
    run = current_run(trainer)
    if run is not None:
        yield run
        return
    run = Run(trainer)
    token = _current.set(run)
    try:
        yield run
        run.end()
    finally:
        _current.reset(token)
        run.window = None
