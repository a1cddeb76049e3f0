"""Open the files that users hand to a command."""

from __future__ import annotations

import contextlib
import sys
from typing import BinaryIO, Iterator

from trainfix.core.errors import TrainfixError

STDIN = "-"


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
