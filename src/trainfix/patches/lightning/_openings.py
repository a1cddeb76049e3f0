"""How the training loader opened its latest pass, which shows if it has started over."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any, Iterator

from trainfix.core.declaration import Original, Patch
from trainfix.patches.lightning import _samples
from trainfix.patches.lightning._package import Package

_TORCHS = "torch.utils.data.dataloader"


class Opening:
    def __init__(self) -> None:
        self.indices: dict[int, Any] = {}  # the first that each of torch's iterators drew, by id
        self.batch: list[Any] | None = None

    def described(self, loaders: list[Any]) -> dict[str, Any]:
        """`order` is None where no sampler names the rows, as in a stream."""
        indices = [_samples.of(index) for index in self.indices.values()]
        order = None
        if len(indices) == len(loaders) and all(indices) and all(map(_follows_them, loaders)):
            subsets = [_samples.of(getattr(loader.dataset, "indices", None)) for loader in loaders]
            parts = map(_samples.digest, indices + subsets)
            order = _samples.digest([*map(_length_of, loaders), *parts])
        return {"order": order, "batch": _samples.digest(self.batch or [])}


class Openings:
    def __init__(self, patch: Patch, package: Package) -> None:
        self._latest: weakref.WeakKeyDictionary[Any, Opening] = weakref.WeakKeyDictionary()
        self._given_back: dict[int, Any] = {}  # by the fetcher's id
        self._listening: list[Opening] = []
        fetcher = f"{package.trainer}.loops.fetchers:_PrefetchDataFetcher"
        patch.wrap(f"{fetcher}.__iter__")(self._begin)
        patch.wrap(f"{fetcher}.__next__")(self._fetch)
        patch.wrap(f"{_TORCHS}:_BaseDataLoaderIter._next_index")(self._note_the_index)

    def of(self, fit_loop: Any) -> dict[str, Any] | None:
        """None until a batch of the pass has been fetched."""
        fetcher = fit_loop._data_fetcher
        opening = None if fetcher is None else self._latest.get(fetcher)
        if opening is None or opening.batch is None:
            return None
        return opening.described(fit_loop._combined_loader.flattened)

    def give_back(self, fetcher: Any, batch: Any) -> None:
        """The fetcher yields it once more."""
        self._given_back[id(fetcher)] = batch
        weakref.finalize(fetcher, self._given_back.pop, id(fetcher), None)

    def _begin(self, original: Original, fetcher: Any) -> Any:
        self._given_back.pop(id(fetcher), None)
        opening = self._latest[fetcher] = Opening()
        with self._listening_for(opening):
            return original(fetcher)

    def _fetch(self, original: Original, fetcher: Any) -> Any:
        if id(fetcher) in self._given_back:
            return self._given_back.pop(id(fetcher))
        opening = self._latest.get(fetcher)
        if opening is None or opening.batch is not None:
            return original(fetcher)
        with self._listening_for(opening):
            fetched = original(fetcher)
        opening.batch = _samples.of(_without_its_numbers(fetched))
        return fetched

    def _note_the_index(self, original: Original, iterator: Any) -> Any:
        index = original(iterator)
        if self._listening:
            self._listening[-1].indices.setdefault(id(iterator), index)
        return index

    @contextlib.contextmanager
    def _listening_for(self, opening: Opening) -> Iterator[None]:
        self._listening.append(opening)
        try:
            yield
        finally:
            self._listening.remove(opening)


def _without_its_numbers(fetched: Any) -> Any:
    """From 2.1 a batch comes with its own number and its loader's."""
    is_numbered = type(fetched) is tuple and [*map(type, fetched[1:])] == [int, int]
    return fetched[0] if is_numbered else fetched


def _follows_them(loader: Any) -> bool:
    """Another `__iter__` may draw indices and pass over their batches."""
    return getattr(type(loader), "__iter__", None) is sys.modules[_TORCHS].DataLoader.__iter__


def _length_of(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None
