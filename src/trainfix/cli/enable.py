"""Patch every process of this Python from now on, as if each were under `trainfix run`.

It writes one file, trainfix.pth, into site-packages. TRAINFIX_DISABLE=1 still turns every patch
off for one process.

example:
  trainfix enable
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sysconfig
from pathlib import Path

from trainfix import startup
from trainfix.cli._terminal import FINE, show
from trainfix.inputs import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--undo", action="store_true", help="remove the file again")


def run(arguments: argparse.Namespace) -> int:
    path = Path(sysconfig.get_path("purelib"), "trainfix.pth")
    try:
        if not arguments.undo:
            _write(path)
            show(f"Wrote {path}: every process of this Python now applies the patches.")
        elif path.exists():
            path.unlink()
            show(f"Removed {path}.")
        else:
            show(f"Nothing to undo: {path} does not exist.")
    except OSError as error:
        raise InputError(f"cannot change {path}: {error.strerror}") from error
    return FINE


def _write(path: Path) -> None:
    """Whole or not at all: half a line would make every start of Python print an error."""
    draft = path.with_suffix(".draft")
    try:
        draft.write_text(f"import sys; sys.path.insert(0, {startup.FOLDER!a})\n")
        draft.chmod(0o644)  # an image is built by one user and run by another
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            draft.unlink()
