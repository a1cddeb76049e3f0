"""Exit codes, and text that fits the terminal and cannot control it."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import textwrap
from typing import Iterable

FINE, FINDINGS, BAD_USE, INTERRUPTED, BROKEN_PIPE = 0, 1, 2, 130, 141
BOLD, RED, GREEN, YELLOW = "1", "1;31", "32", "1;33"


def show(text: str = "", indent: int = 0, style: str = "", hang: int = 2) -> None:
    show_lines(wrapped(text, indent, style, hang))


def show_lines(lines: Iterable[str]) -> None:
    print("".join(f"{line}\n" for line in lines), end="", flush=True)


def wrapped(text: str = "", indent: int = 0, style: str = "", hang: int = 2) -> list[str]:
    """To the terminal's width. Ids and links are never split."""
    lines = textwrap.wrap(
        printable(text),
        max(shutil.get_terminal_size().columns, indent + 20),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
    if style and _coloured():
        lines = [f"\x1b[{style}m{line}\x1b[0m" for line in lines]
    return lines or [""]


def row(text: str) -> list[str]:
    """An item of a list. In a pipe there is no width to wrap to, and grep wants the whole line."""
    if sys.stdout.isatty() or os.environ.get("COLUMNS"):
        return wrapped(text, indent=2)
    return [f"  {printable(text)}"]


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def show_json(result: object) -> None:
    print(json.dumps(result, indent=2), flush=True)


def tell(text: str) -> None:
    """Progress and errors go to stderr, one line each, so that stdout holds only the result."""
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Text from files, file names and child processes may hold control codes."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _coloured() -> bool:
    unwanted = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not unwanted and sys.stdout.isatty()
