"""Let single reads of a Hugging Face dataset share one batch.

Such a dataset reads a batch many times faster than its rows, and its transform may need the whole
batch, as padding does.
"""

from __future__ import annotations

import sys
import threading
from typing import Any, Callable, Sequence

from trainfix.core.declaration import Original

MODULE = "datasets.arrow_dataset"
READ = f"{MODULE}:Dataset.__getitem__"


class _Thread(threading.local):
    rows: dict[tuple[int, Any], list[Any]] | None = None  # by the dataset's id and the row's key


_here = _Thread()


def can_share(dataset: object) -> bool:
    """A subclass that reads in its own way would be applied to the batch, and to each row again."""
    base: Any = getattr(sys.modules.get(MODULE), "Dataset", None)
    kind: Any = type(dataset)
    if base is None or not issubclass(kind, base) or not hasattr(base, "__getitems__"):
        return False
    return kind.__getitem__ is base.__getitem__ and kind.__getitems__ is base.__getitems__


def sharing(batches: Sequence[tuple[Any, list[Any]]], read: Callable[[], list[Any]]) -> Any:
    """Fetch these keys of each dataset, and `read()` from them. None if rows and keys differ."""
    rows: dict[tuple[int, Any], list[Any]] = {}
    for dataset, keys in batches:
        fetched = dataset.__getitems__(keys)
        if len(fetched) != len(keys):  # a transform has packed or dropped rows
            return None
        for key, row in zip(keys, fetched):
            rows.setdefault((id(dataset), int(key)), []).append(row)
    outer, _here.rows = _here.rows, rows
    try:
        return read()
    finally:
        _here.rows = outer


def serve(original: Original, self: Any, key: Any) -> Any:
    """Each row once: a second read is due a random transform of its own."""
    rows = _here.rows
    if rows and (type(key) is int or getattr(key, "shape", None) == ()):
        waiting = rows.get((id(self), int(key)))
        if waiting:
            return waiting.pop(0)
    return original(self, key)
