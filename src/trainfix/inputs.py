"""Open the files that users hand to a command."""

from __future__ import annotations

import codecs
import contextlib
import sys
from typing import BinaryIO, Iterator

from trainfix.core.errors import TrainfixError

STDIN = "-"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # starts with UTF-16's, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class InputError(TrainfixError):
    """A command cannot use what it was given. The message is one line that says why."""


def label(path: str) -> str:
    return "<stdin>" if path == STDIN else path


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    try:
        if path != STDIN:
            with open(path, "rb") as file:
                yield file
        elif sys.stdin is None:
            raise InputError("cannot read <stdin>: it is closed")
        else:
            yield sys.stdin.buffer
    except OSError as error:
        raise InputError(f"cannot read {label(path)}: {error.strerror or error}") from error


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 that a file's first bytes are in, as PowerShell's `>` writes."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[:512:2], head[1:512:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) <= len(low) / 10:
            return encoding
    return None
