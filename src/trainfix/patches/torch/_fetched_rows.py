"""Let single reads of a Hugging Face dataset share one batch.

Such a dataset reads a batch many times faster than its rows, and its transform may need the whole
batch, as padding does.
"""

from __future__ import annotations

import operator
import sys
import threading
from typing import Any, Iterable

from trainfix.core.declaration import Original

MODULE = "datasets.arrow_dataset"
READ = f"{MODULE}:Dataset.__getitem__"


class _Thread(threading.local):
    rows: dict[tuple[int, int], list[Any]] | None = None  # by the dataset's id and the row's key


_here = _Thread()


def can_share(dataset: object) -> bool:
    """A subclass that reads in its own way would be applied to the batch, and to each row again."""
    base: Any = getattr(sys.modules.get(MODULE), "Dataset", None)
    kind: Any = type(dataset)
    if base is None or not issubclass(kind, base) or not hasattr(base, "__getitems__"):
        return False
    return kind.__getitem__ is base.__getitem__ and kind.__getitems__ is base.__getitems__


class Rows:
    """The rows of some batches, each a dataset and its keys, fetched as torch would have."""

    def __init__(self, batches: Iterable[tuple[Any, list[Any]]]) -> None:
        self.match_keys = True  # unless a transform has packed or dropped rows
        self.fetched: list[dict[str, Any]] = []
        self._waiting: dict[tuple[int, int], list[Any]] = {}
        for dataset, keys in batches:
            batch = dataset[keys]
            columns = list(batch.items())
            rows = [
                {name: column[at] for name, column in columns} for at in range(len(columns[0][1]))
            ]
            self.match_keys &= len(rows) == len(keys)
            self.fetched += rows
            for at, (key, row) in enumerate(zip(keys, rows)):
                self._waiting.setdefault((id(dataset), int(key)), []).append((row, columns, at))

    def read(self, dataset: Any, indices: list[Any]) -> list[Any]:
        """Index `dataset`, and answer the reads that this leads to from the rows."""
        outer, _here.rows = _here.rows, self._waiting
        try:
            return [dataset[index] for index in indices]
        finally:
            _here.rows = outer

    def are(self, samples: list[Any]) -> bool:
        """Whether the samples hold the very objects that were fetched."""
        return len(samples) == len(self.fetched) and all(
            type(sample) is dict
            and sample.keys() == row.keys()
            and all(map(operator.is_, sample.values(), row.values()))
            for sample, row in zip(samples, self.fetched)
        )


def serve(original: Original, self: Any, key: Any) -> Any:
    """Each row once: a second read is due a random transform of its own."""
    rows = _here.rows
    if not rows:
        return original(self, key)
    is_batch = type(key) is list and len(key) == 1  # as `__getitems__([index])` asks
    index = key[0] if is_batch else key
    is_index = type(index) is int or getattr(index, "shape", None) == ()
    waiting = rows.get((id(self), int(index))) if is_index else None
    if not waiting:
        return original(self, key)
    row, columns, at = waiting.pop(0)
    return {name: column[at : at + 1] for name, column in columns} if is_batch else dict(row)
