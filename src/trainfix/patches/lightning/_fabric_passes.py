"""Have Fabric's count of a loader's passes go on from an epoch that the script gave a sampler."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from typing import Any, Callable, Iterator

from trainfix.core.declaration import Original, Patch

# Where each loader's count would stand if the script never touched it; None once it has.
_counts: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()


def follow_the_script(patch: Patch, iterate: str, samplers_of: Callable[[Any], list[Any]]) -> None:
    left: dict[int, object] = {}  # by Fabric in each sampler; by id, as one may be unhashable

    def note_the_epoch(sampler: Any) -> None:
        with contextlib.suppress(TypeError):
            if id(sampler) not in left:
                weakref.finalize(sampler, left.pop, id(sampler), None)
            left[id(sampler)] = getattr(sampler, "epoch", None)

    @patch.wrap(iterate)
    def count_on(original: Original, self: Any) -> Iterator[Any]:
        due, samplers = self._num_iter_calls, samplers_of(self._dataloader)
        is_fabrics = _counts.get(self, 0) == due
        for sampler in samplers if is_fabrics else ():
            held = getattr(sampler, "epoch", None)
            if isinstance(held, int) and 0 <= held != left.get(id(sampler), 0):
                given = _given_to(sampler, held, due)
                if given != due:
                    patch.trigger()
                    _counts[self] = self._num_iter_calls = given
        batches = original(self)
        try:
            first = list(itertools.islice(batches, 1))  # only now does Fabric set the epochs
        finally:
            _counts[self] = self._num_iter_calls if is_fabrics else None
            for sampler in samplers:
                note_the_epoch(sampler)
        if first:
            yield first.pop()
            yield from batches


def _given_to(sampler: Any, held: int, due: int) -> int:
    """The epoch at which a sampler holds `held`, as it may add a start; or else Fabric's own."""
    if held == due:
        return due
    sampler.set_epoch(due)
    given = held - (sampler.epoch - due)
    sampler.set_epoch(max(given, 0))
    return int(given) if given >= 0 and sampler.epoch == held else due
