"""Follow which micro-batches share a step, where Trainer takes them one by one (before 4.46).

Its loop has no hook between the data loader and the step, but for the `enumerate` that it calls.
"""

from __future__ import annotations

import collections
import itertools
import sys
from typing import Any, Iterable, Iterator

from trainfix.patches.accelerate._no_sync import TRAINERS_LOOP
from trainfix.patches.transformers import _draws
from trainfix.patches.transformers._filling import empty_batches, filler_of
from trainfix.patches.transformers._run import Run, Window, current_run


def enumerate_in_windows(iterable: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    run = current_run()
    if run is not None and sys._getframe(1).f_code.co_name == TRAINERS_LOOP:
        return _Epoch(run, iterable).numbered(start)
    return enumerate(iterable, start)


class _Epoch:
    def __init__(self, run: Run, loader: Any) -> None:
        self.run = run
        self.ahead: collections.deque[Any] = collections.deque()
        self.left = len(loader) if run.epoch_length is not None else sys.maxsize
        # Its fetches are collectives, so they must keep their place among the others.
        self.is_dispatched = (
            type(loader).__name__ == "DataLoaderDispatcher" and run.trainer.args.world_size > 1
        )
        before = _draws.states()
        self.source = iter(loader)
        self.ahead.extend(itertools.islice(self.source, 1))
        self.drawn_by_data = _draws.since(before, but_for_seeds=True)

    def numbered(self, start: int) -> Iterator[tuple[int, Any]]:
        run, steps = self.run, self.run.trainer.args.gradient_accumulation_steps
        for number, batch in enumerate(self.batches(), start):
            # Before the last, at which the ranks average. Their number begins no step.
            empty = [] if self.left else empty_batches(run, batch, -run.fetched % steps)
            yield from ((-1, one) for one in empty)
            yield number, batch
            run.fetched += len(empty)

    def batches(self) -> Iterator[Any]:
        run, state = self.run, self.run.trainer.state
        if run.window is not None:  # if its step is still to come, it now spans two epochs
            run.window.is_whole, run.window.totals = False, {}
        while self.ahead or self.fetch(1):
            window = run.window
            if not isinstance(window, _GrowingWindow) or window.global_step != state.global_step:
                window = run.window = _GrowingWindow(self)
            window.latest = self.ahead.popleft()
            window.note_labels(window.latest)
            run.fetched, self.left = run.fetched + 1, self.left - 1
            yield window.latest

    def fetch(self, count: int) -> bool:
        self.ahead.extend(itertools.islice(self.source, count))
        return len(self.ahead) >= count


class _GrowingWindow(Window):
    """Only a patch that asks, during the first micro-batch, makes it fetch the others."""

    def __init__(self, epoch: _Epoch) -> None:
        run, trainer = epoch.run, epoch.run.trainer
        super().__init__([], trainer.args.gradient_accumulation_steps)
        self.global_step = trainer.state.global_step
        self.latest: Any = None
        self._epoch, self._start = epoch, run.fetched
        self._size = self.steps - run.fetched % self.steps
        is_short = (run.epoch_length or sys.maxsize) <= self.steps
        if (is_short and not trainer.is_deepspeed_enabled) or filler_of(run):  # the end is a step
            self._size = min(self._size, epoch.left)
        self._ends_the_epoch = self._size == epoch.left
        self.is_whole = self._size <= epoch.left
        self._before: Any = None
        self._labels: Any = None  # of the first micro-batch, from which Trainer may take them

    def enter(self, inputs: Any) -> bool:
        if self._epoch.drawn_by_data and not self.totals:
            self._before = _draws.states()
            self._labels = inputs.get("labels") if hasattr(inputs, "get") else None
        return inputs is self.latest

    def all_batches(self, of_tokens: bool, at_any_cost: bool = False) -> list[Any] | None:
        epoch = self._epoch
        is_first = epoch.run.fetched == self._start + 1
        is_due = self.is_whole and is_first and not self.batches
        if is_due and (self._size == 1 or self._may_fetch(of_tokens, at_any_cost)):
            self.is_whole = epoch.fetch(self._size - 1)
            self.batches = [self.latest, *epoch.ahead]
        return self.batches if self.is_whole and self.batches else None

    def _may_fetch(self, of_tokens: bool, at_any_cost: bool) -> bool:
        epoch = self._epoch
        if epoch.is_dispatched or at_any_cost:
            return not epoch.is_dispatched
        # If the model and the data draw on one generator, fetching early changes what each gets.
        if self._before is not None and epoch.drawn_by_data & _draws.since(self._before):
            return of_tokens and _has_uneven_rows(self._labels)
        return of_tokens or self._ends_the_epoch  # batches of rows are alike, but for the last


def _has_uneven_rows(labels: Any) -> bool:
    """Then the micro-batches will be uneven too, as under a masked language model's collator."""
    from trainfix.patches.transformers._labels import IGNORED

    counts = labels.ne(IGNORED).flatten(1).sum(1)
    return bool(counts.ne(counts[0]).any())
