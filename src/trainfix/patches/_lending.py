"""Give a module a name for a moment, and leave nothing for a feature check to find later."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, MutableMapping

_ABSENT = object()


@contextlib.contextmanager
def lent(namespace: MutableMapping[str, Any], name: str, value: object) -> Iterator[None]:
    before = namespace.get(name, _ABSENT)
    namespace[name] = value
    try:
        yield
    finally:
        if before is _ABSENT:
            namespace.pop(name, None)
        else:
            namespace[name] = before
