"""Tell a user's sampler of each epoch, unless the script does that itself."""

from __future__ import annotations

import contextlib
import numbers
import weakref
from typing import Any, Iterator

from trainfix.core.declaration import Original, Patch
from trainfix.core.hooks import Wrap


class _History:
    def __init__(self) -> None:
        self.epoch = 0  # the last that it was given from here
        self.held: object = 0  # its `epoch` after that, to which it may add a start of its own
        self.is_being_told = self.is_set_by_script = False


class SamplerEpochs:
    """It watches the samplers' classes for as long as `patch` is applied to `module`."""

    def __init__(self, patch: Patch, module: str) -> None:
        self._histories: dict[int, _History] = {}  # by id, as a sampler may be unhashable
        self._watched = contextlib.ExitStack()
        # On the class: on the sampler itself it would get into copies and checkpoints.
        self._watcher = Wrap(":set_epoch", None, False, self._note_the_scripts_call, patch.id)
        patch.setup(module)(self._until_reverted)

    def tell(self, sampler: Any, epoch: int) -> bool:
        """Return whether that moved it to another epoch."""
        history = self._history_of(sampler)
        if history is None or history.is_set_by_script:
            return False
        held, last = getattr(sampler, "epoch", 0), history.epoch
        history.epoch = epoch
        if _is_an_epoch(held) and held != history.held:
            history.held, history.is_set_by_script = held, held != epoch
            return False
        # It is there already. Until an epoch has passed, nothing shows if the script will call it.
        if epoch == last == 0 and held == 0:
            return False
        # It may keep its epoch under any name, and have been given one before it was watched.
        before = dict(getattr(sampler, "__dict__", {})) if last == 0 else {}
        history.is_being_told = True
        try:
            sampler.set_epoch(epoch)
            for name, old in before.items():
                new = vars(sampler).get(name)
                if _is_an_epoch(old) and type(new) is int and new == epoch != old:
                    history.is_set_by_script = True
                    sampler.set_epoch(old)
                    return False
        finally:
            history.is_being_told = False
        history.held = getattr(sampler, "epoch", 0)
        return epoch != last

    def _until_reverted(self, module: object) -> Iterator[None]:
        with self._watched:
            yield

    def _history_of(self, sampler: Any) -> _History | None:
        """None for a sampler that cannot be watched."""
        if id(sampler) not in self._histories:
            kind: Any = type(sampler)
            try:
                weakref.finalize(sampler, self._histories.pop, id(sampler), None)
                if hasattr(kind, "set_epoch"):
                    self._watched.callback(self._watcher.install(kind))
            except TypeError:
                return None
            self._histories[id(sampler)] = _History()
        return self._histories[id(sampler)]

    def _note_the_scripts_call(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """A sampler that is new may be the next epoch's, and its constructor may set epoch 0."""
        gives_an_epoch = any(map(_is_an_epoch, [*args[1:], *kwargs.values()]))
        if args and (gives_an_epoch or id(args[0]) in self._histories):
            history = self._history_of(args[0])
            if history is not None and not history.is_being_told:
                history.is_set_by_script = True
        return original(*args, **kwargs)


def _is_an_epoch(value: Any) -> bool:
    """None, 0 and -1 are what a sampler holds before anything has told it."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) > 0
