"""Tell a fix further in what the thread is in the middle of."""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import Iterator


@contextlib.contextmanager
def set_for_now(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    token = flag.set(value)
    try:
        yield
    finally:
        flag.reset(token)
