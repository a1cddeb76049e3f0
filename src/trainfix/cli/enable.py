"""Patch every process of this Python from now on, as if each were under `trainfix run`.

It writes one file, trainfix.pth, into site-packages. TRAINFIX_DISABLE=1 still turns every patch
off for one process.

example:
  trainfix enable
"""

from __future__ import annotations

import argparse
import sysconfig
from pathlib import Path

from trainfix import startup
from trainfix._files import write_whole
from trainfix.cli._terminal import FINE, show
from trainfix.inputs import InputError

_LINE = f"import sys; sys.path.insert(0, {startup.FOLDER!a})\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--undo", action="store_true", help="remove the file again")


def run(arguments: argparse.Namespace) -> int:
    path = _file()
    try:
        if not arguments.undo:
            write_whole(path, _LINE, mode=0o644)  # one user builds an image, and another runs it
            show(f"Wrote {path}: every process of this Python now applies the patches.")
        elif path.exists():
            path.unlink()
            show(f"Removed {path}.")
        else:
            show(f"Nothing to undo: {path} does not exist.")
    except OSError as error:
        raise InputError(f"cannot change {path}: {error.strerror}") from error
    return FINE


def is_on() -> bool | None:
    """None if the file is not what this copy of trainfix would write, as after a move."""
    try:
        return _file().read_bytes() == _LINE.encode() or None
    except FileNotFoundError:
        return False
    except OSError:
        return None


def _file() -> Path:
    return Path(sysconfig.get_path("purelib"), "trainfix.pth")
