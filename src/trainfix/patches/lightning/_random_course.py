"""The course of one rank's random state through a `fit`: what a checkpoint needs, and its replay.

An epoch's order is drawn when its iterator is made, or at its first fetch. So a checkpoint from
inside an epoch holds the states before those two, beside its own.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from trainfix.patches.lightning import _generators, _loaders
from trainfix.patches.lightning._generators import State


class Course:
    """Each method takes the trainer, which a course must not keep alive."""

    def __init__(self) -> None:
        self.saved: dict[str, Any] | None = None  # until the resumed run has taken it up
        self.seeds: dict[str, Any] = {}
        self.opening: dict[str, Any] = {}
        self.has_restored = False  # a state other than the one that the script had left
        self._first_seeds = _seeds()
        self._has_started = self._has_iterated_since = False
        self._after_iter: State | None = None

    def to_save(self, trainer: Any) -> dict[str, Any]:
        epoch_loop = trainer.fit_loop.epoch_loop
        counts = epoch_loop.batch_progress.current
        is_inside = counts.ready and not epoch_loop._num_ready_batches_reached()
        return {
            "now": _generators.state_of(trainer),
            "seeds": dict(self.seeds),
            "opening": dict(self.opening) if is_inside else {},
            "is_between_batches": counts.ready == counts.completed,
        }

    def iterate(self, trainer: Any, make: Callable[[], Any]) -> Any:
        if not self._has_started:
            self._compare_the_seeds("at the first iterator")
        saved, ambient = self.saved, None
        if saved is not None:
            state, opening = _generators.state_of(trainer), saved["opening"]
            if opening or not self._has_started:
                ambient, state = state, opening.get("before_iter", saved["now"])
            if opening.get("had_workers", True):
                _generators.restore(trainer, state)
                _start_persistent_workers(trainer)
            _generators.restore(trainer, state)
        iterators = [
            getattr(loader, "_iterator", None) for loader in _generators.loaders_of(trainer)
        ]
        had_workers = any(iterator is not None for iterator in iterators)
        self.opening = {"before_iter": _generators.state_of(trainer), "had_workers": had_workers}
        made = make()
        if saved is not None:
            self._after_iter = _generators.state_of(trainer)
            self._has_iterated_since = self._has_started
        if ambient is not None:
            _generators.restore(trainer, ambient)
        return made

    def before_the_first_fetch(self, trainer: Any) -> None:
        if self.saved is not None and "before_fetch" in self.saved["opening"]:
            _generators.restore(trainer, self.saved["opening"]["before_fetch"])
        self.opening["before_fetch"] = _generators.state_of(trainer)

    def after_train_start(self, trainer: Any) -> None:
        self._compare_the_seeds("after on_train_start")
        if self.saved is not None:
            self._go_back_to(trainer, self.saved["now"])
        self._has_started = True

    def _go_back_to(self, trainer: Any, state: State) -> None:
        fetcher = trainer.fit_loop._data_fetcher
        has_iterator = getattr(fetcher, "iterator", None) is not None
        if has_iterator and self._after_iter is None and _can_iterate_again(trainer):
            iter(fetcher)  # it was made before the strategy had loaded the checkpoint
        self.has_restored = _generators.state_of(trainer) != state
        _generators.restore(trainer, state)

    def before_the_first_batch(self, trainer: Any, fetcher: Any) -> None:
        """Leave the generators where the unbroken run had them, and end the replay."""
        saved, self.saved = self.saved, None
        if saved is None:
            return
        if trainer.fit_loop.epoch_loop.batch_progress.current.ready:
            self.opening = {**self.opening, **saved["opening"]}
            _generators.restore(trainer, saved["now"])
            return
        is_untouched = _generators.state_of(trainer) == saved["now"]  # by `on_train_epoch_start`
        is_in_turn = not saved["opening"] and (is_untouched or self._has_iterated_since)
        if is_in_turn and self._after_iter is not None:
            _generators.restore(trainer, self._after_iter)
        elif _can_iterate_again(trainer):
            iter(fetcher)

    def _compare_the_seeds(self, when: str) -> None:
        """A script that seeds a resumed run otherwise than the first wants other draws."""
        if when in self.seeds:
            return
        seeds = self.seeds[when] = _seeds()
        then = self.saved["seeds"].get(when) if self.saved else None
        if then and then != seeds:
            has_other_seed = None not in (then[0], seeds[0]) and then[0] != seeds[0]
            if has_other_seed or seeds[1] not in (then[1], self._first_seeds[1]):
                self.saved = None


def _seeds() -> list[Any]:
    """That of `seed_everything`, and torch's, which in an unseeded process is itself random."""
    return [os.environ.get("PL_GLOBAL_SEED"), str(sys.modules["torch"].initial_seed())]


def _is_torchs(loader: Any) -> bool:
    """Then no pass but the latest leaves a trace."""
    data = sys.modules["torch"].utils.data
    parts = [loader, *_generators.samplers_in(loader)]
    return (
        all(type(part).__module__.startswith(data.__name__) for part in parts)
        and not isinstance(getattr(loader, "dataset", None), data.IterableDataset)
        and not _loaders.any_keeps_its_place([loader])
    )


def _can_iterate_again(trainer: Any) -> bool:
    return all(map(_is_torchs, _generators.loaders_of(trainer)))


def _start_persistent_workers(trainer: Any) -> None:
    """Their first pass draws a seed for them, which the unbroken run's later passes did not."""
    for loader in filter(_is_torchs, _generators.loaders_of(trainer)):
        if getattr(loader, "persistent_workers", False) and loader._iterator is None:
            iter(loader)
