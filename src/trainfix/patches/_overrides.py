"""Override a name or an attribute for a while, and then put back what was there."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, MutableMapping

_ABSENT = object()


@contextlib.contextmanager
def override_name(namespace: MutableMapping[str, Any], name: str, value: object) -> Iterator[None]:
    """The name may be new. It is then removed again, so that no feature check finds it later."""
    before = namespace.get(name, _ABSENT)
    namespace[name] = value
    try:
        yield
    finally:
        if before is _ABSENT:
            namespace.pop(name, None)
        else:
            namespace[name] = before


@contextlib.contextmanager
def override_attributes(owner: Any, **attributes: Any) -> Iterator[None]:
    """Send a library's own code down another branch, by changing what it tests."""
    before = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
