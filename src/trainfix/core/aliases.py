"""Point every module's `from x import f` copy of a function at its replacement."""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType
from typing import Iterator

_pending: dict[int, tuple[object, object]] = {}  # the old and the new, by the id of the old
_is_batching = False


def rebind(old: object, new: object) -> None:
    if any(old is function for pair in _pending.values() for function in pair):
        _flush()
    _pending[id(old)] = old, new
    if not _is_batching:
        _flush()


def settle(value: object) -> None:
    """If this is a copy that is still to be rebound, do that now."""
    if id(value) in _pending:
        _flush()


@contextlib.contextmanager
def batched() -> Iterator[None]:
    """One search of all modules takes milliseconds, so many functions share it."""
    global _is_batching
    _is_batching = True
    try:
        yield
    finally:
        _is_batching = False
        _flush()


def _flush() -> None:
    pending = dict(_pending)
    _pending.clear()
    for module in list(sys.modules.values()) if pending else ():
        if not issubclass(type(module), ModuleType):
            continue
        # Not vars(): a lazy module would load on being asked.
        namespace = object.__getattribute__(module, "__dict__")
        if not pending.keys().isdisjoint(map(id, namespace.values())):
            for name, value in list(namespace.items()):
                if id(value) in pending:
                    namespace[name] = pending[id(value)][1]
