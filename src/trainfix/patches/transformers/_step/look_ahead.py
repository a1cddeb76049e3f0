"""Follow which micro-batches share a step, where Trainer takes them one by one (before 4.46).

Its loop has no hook between the data loader and the step, but for the `enumerate` that it calls.
"""

from __future__ import annotations

import collections
import itertools
import sys
from typing import Any, ContextManager, Iterable, Iterator

from trainfix.patches._overrides import override_name
from trainfix.patches.accelerate._no_sync import TRAINERS_LOOP
from trainfix.patches.transformers._step import draws, filling
from trainfix.patches.transformers._step.run import Run, Window, current_run


def following(run: Run) -> ContextManager[None]:
    return override_name(
        vars(sys.modules["transformers.trainer"]), "enumerate", _enumerate_in_windows
    )


def _enumerate_in_windows(iterable: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    run = current_run()
    if run is not None and sys._getframe(1).f_code.co_name == TRAINERS_LOOP:
        return _Epoch(run, iterable).numbered(start)
    return enumerate(iterable, start)


class _Epoch:
    def __init__(self, run: Run, loader: Any) -> None:
        self.run = run
        self.ahead: collections.deque[Any] = collections.deque()
        self.left = len(loader) if run.epoch_length is not None else sys.maxsize
        # A dispatcher's fetches are collectives, so they must keep their place among the others.
        self.may_fetch_early = not (
            type(loader).__name__ == "DataLoaderDispatcher" and run.trainer.args.world_size > 1
        )
        self.shares_generators = not getattr(loader, "num_workers", 0)
        self.source = iter(loader)

    def numbered(self, start: int) -> Iterator[tuple[int, Any]]:
        run, steps = self.run, self.run.trainer.args.gradient_accumulation_steps
        for number, batch in enumerate(self.batches(), start):
            # Before the last, at which the ranks average. Their number begins no step.
            fillers = [] if self.left else filling.fillers(run, batch, -run.fetched % steps)
            yield from ((-1, filler) for filler in fillers)
            yield number, batch
            run.fetched += len(fillers)

    def batches(self) -> Iterator[Any]:
        run, state = self.run, self.run.trainer.state
        if run.window is not None:  # if its step is still to come, it now spans two epochs
            run.window.is_whole = False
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
    """It fetches the other micro-batches only if it is asked for them, during the first."""

    def __init__(self, epoch: _Epoch) -> None:
        run, trainer = epoch.run, epoch.run.trainer
        usual = trainer.args.gradient_accumulation_steps
        size = usual - run.fetched % usual
        is_short = (run.epoch_length or sys.maxsize) <= usual and not trainer.is_deepspeed_enabled
        if is_short or filling.patch_that_fills(run):  # the epoch's end is a step
            size = min(size, epoch.left)
        super().__init__([], size if size <= epoch.left else usual)
        self.is_whole = size <= epoch.left
        self.global_step = trainer.state.global_step
        self.latest: Any = None
        self._epoch, self._ends_the_epoch = epoch, size == epoch.left
        is_at_stake = epoch.may_fetch_early and epoch.shares_generators and size > 1
        self._before = draws.states() if is_at_stake and size not in run.idle_at else None

    def enter(self, inputs: Any) -> bool:
        return inputs is self.latest

    def may_be_uneven(self, labels: Any) -> bool:
        """Batches of rows are alike but for the last, and may be too large to hold together."""
        of_tokens = labels.dim() > 1 and not labels.is_floating_point()
        return self.is_whole and (of_tokens or self._ends_the_epoch)

    def all_batches(self) -> list[Any] | None:
        epoch = self._epoch
        # If the model draws too, an early fetch could give each of them the other's numbers.
        if self._before is not None and self._before != draws.states():
            epoch.may_fetch_early = False
        if self.steps > 1 and not epoch.may_fetch_early:
            return None
        self.is_whole = epoch.fetch(self.steps - 1)
        return [self.latest, *epoch.ahead] if self.is_whole else None
