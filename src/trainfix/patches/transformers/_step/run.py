"""What the owner knows of the `train()` that is going on."""

from __future__ import annotations

import contextlib
import contextvars
from typing import TYPE_CHECKING, Any, Callable, Iterator, TypeVar

from trainfix.core.data_workers import declared
from trainfix.core.declaration import CRASH, Patch
from trainfix.core.errors import warn
from trainfix.core.notices import SMALL
from trainfix.patches.transformers._loader import loader_of
from trainfix.patches.transformers._step import origin
from trainfix.patches.transformers._step.plan import Correction, Verdict

if TYPE_CHECKING:
    from trainfix.patches.transformers._step.first_labels import FirstLabels
    from trainfix.patches.transformers._step.micro_batch import MicroBatch
    from trainfix.patches.transformers._step.step import Step

COUNT = "num_items_in_batch"
_COUNTERS = ("get_batch_samples", "_get_num_items_in_batch")

_current: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)
_Answer = TypeVar("_Answer")


class Window:
    """The micro-batches that are to share one optimizer step."""

    def __init__(self, batches: list[Any], steps: int, count: Any = None) -> None:
        """steps: what the mean over one of them is divided by. count: Trainer's, of the labels."""
        self.batches, self.steps, self.count = batches, steps, count
        self.is_whole = True  # else its step takes in others, which cannot be seen
        self.fillers = 0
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
        return any(labels is fetched and edits == _edits_of(fetched) for fetched, edits in noted)

    def enter(self, inputs: Any) -> bool:
        """A micro-batch begins. Returns whether it is one of these."""
        return any(inputs is batch for batch in self.batches)

    def may_be_uneven(self, labels: Any) -> bool:
        """Whether it is worth counting its labels, of which these are the first."""
        return self.is_whole

    def all_batches(self) -> list[Any] | None:
        return self.batches


def _edits_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


class _Size:
    """The largest correction that a patch has made."""

    def __init__(self, of: str) -> None:
        self.of, self.calls, self.read = of, 0, 0.0
        self.largest: Any = 0.0

    def largest_on(self, by: Any) -> Any:
        return self.largest if isinstance(self.largest, float) else self.largest.to(by.device)

    def tell(self, patch: Patch) -> None:
        if not isinstance(self.largest, float):
            self.read = self.largest = float(self.largest.tolist())
        if self.read:
            patch.corrects(by=self.read, of=self.of)


class Run:
    def __init__(self, trainer: Any, switches: dict[Correction, Patch], is_resumed: bool) -> None:
        from transformers import Trainer

        self.trainer, self.switches, self.is_resumed = trainer, switches, is_resumed
        self.counts_labels = hasattr(Trainer, "get_batch_samples")  # from 4.46
        self.overrides = contextlib.ExitStack()  # they end with the run
        self.fillers: dict[str, Patch] = {}  # by the kind of short window that each fills up
        self.planners: list[Callable[[Run, int, int], int]] = []
        self.at_backward: list[Callable[[MicroBatch], bool]] = []
        # Whose code this is, before any override of ours hides it.
        self.compute_loss, self.training_step = trainer.compute_loss, trainer.training_step
        counters = (getattr(trainer, name, None) for name in _COUNTERS)
        self.has_stock_count = origin.is_librarys(*counters)
        self.has_old_signature = False  # a method was spared the count, on which it would fail
        self.first_labels: FirstLabels | None = None
        # Where it is.
        self.fetched = 0
        self.window: Window | None = None
        self.step: Step | None = None
        self.micro_batch: MicroBatch | None = None
        self.has_stepped = self.is_at_filler = self.is_first_step = False
        # What it has found.
        self.decision: Verdict | None = None
        self.uncorrected_at: set[int] = set()  # the sizes of window that all ranks leave alone
        self.verdicts_by_shape: dict[object, Verdict | None] = {}  # of a loss's graph
        self.weighs_tokens, self.compiles = True, False
        self.scores_every_label: Any = True  # so far; then a flag on the labels' device
        self.idle_at: set[int] = set()  # the sizes of window at which there is nothing to do
        self._sizes: dict[Patch, _Size] = {}
        self._answers: dict[Any, Any] = {}
        # An earlier crash, as of an optional import, is one that the script may have caught.
        self._crashes = [
            patch for patch in declared if CRASH in patch.symptoms and not patch.triggered
        ]

    def once(self, ask: Callable[..., _Answer], *args: Any) -> _Answer:
        """For an answer that is too slow to work out at every micro-batch."""
        key = (ask, *map(id, args))
        if key not in self._answers:
            self._answers[key] = ask(*args), args  # kept, so that their ids stay theirs
        answer: _Answer = self._answers[key][0]
        return answer

    def warn_once(self, message: str) -> None:
        if message not in self._answers:
            self._answers[message] = None
            warn(message)

    @property
    def cured_crash(self) -> str | None:
        """The id of a patch without which this `train()` would have crashed."""
        cured = (patch for patch in self._crashes if patch.triggered)
        return next((p.id for p in cured if p.symptoms == (CRASH,) or not p.corrected), None)

    @property
    def engine(self) -> Any:
        return engine_of(self.trainer)

    @property
    def has_trls_loss(self) -> bool:
        return self.once(origin.packages_of, self.compute_loss) == {"trl"}

    @property
    def epoch_length(self) -> int | None:
        """In micro-batches, with those that a resumed run skips."""
        try:
            return len(loader_of(self.trainer))
        except TypeError:
            return None

    @property
    def splits_rows(self) -> bool:
        """Whether ranks share rows, so that their counts do not simply add up."""
        return self.once(_splits_rows, self.trainer)

    @property
    def has_stock_head(self) -> bool:
        return self.once(origin.has_stock_head, self.trainer.model)

    @property
    def has_own_hooks(self) -> bool:
        """Whether the user's code can change a stock head's loss, or the count that it gets."""
        return self.once(origin.has_own_hooks, self.trainer.model) or not self.has_stock_count

    @property
    def is_stock(self) -> bool:
        """Whether no code but transformers' own takes part in the loss and its backward."""
        return self.once(_is_stock, self)

    def awaits_a_size(self, patch: Patch) -> bool:
        """Whether all of its corrections so far have been small, if there were any."""
        return patch not in self._sizes or self._sizes[patch].read < SMALL

    def trigger_if(self, patch: Patch, by: Any, of: str) -> None:
        """A size on a device is read after 1, 2, 4... calls and at the end, since reading waits."""
        size = self._sizes.setdefault(patch, _Size(of))
        size.calls, size.largest = size.calls + 1, by.clamp(min=size.largest_on(by))
        if by.device.type == "cpu" or not size.calls & (size.calls - 1):
            size.tell(patch)

    @contextlib.contextmanager
    def going_on(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.overrides:
                yield
            for patch, size in self._sizes.items():
                size.tell(patch)
        finally:
            _current.reset(token)
            vars(self).clear()  # its cycles would keep the model and the batches alive


def _splits_rows(trainer: Any) -> bool:
    layout = getattr(trainer.accelerator, "parallelism_config", None)
    sizes = [getattr(layout, "non_data_parallel_size", 1)]
    sizes += [getattr(trainer, f"get_{kind}_size", int)() for kind in ("tp", "cp", "sp")]
    return max(sizes) > 1 or bool(getattr(trainer, "is_tp_enabled", False))


def _is_stock(run: Run) -> bool:
    trainer = run.trainer
    methods = (run.compute_loss, run.training_step, trainer.label_smoother)
    if any(origin.packages_of(method) - {"transformers"} for method in methods):
        return False
    has_loss_func = getattr(trainer, "compute_loss_func", None) is not None
    return run.has_stock_head and not (run.has_own_hooks or has_loss_func)


def engine_of(trainer: Any) -> Any:
    wrapper = getattr(trainer.accelerator, "deepspeed_engine_wrapped", None)
    return wrapper.engine if trainer.is_deepspeed_enabled and wrapper else None


def usual_steps(trainer: Any) -> int:
    """What Trainer divides by."""
    steps = trainer.args.gradient_accumulation_steps
    return int(getattr(trainer, "current_gradient_accumulation_steps", steps))


def current_run(trainer: Any = None) -> Run | None:
    """None for a run that began before the patches came, or in a loop of the user's own."""
    run = _current.get()
    return run if run is not None and (trainer is None or run.trainer is trainer) else None
