"""Exit codes, and text that fits the terminal."""

from __future__ import annotations

import shutil
import sys
import textwrap

FINE, FINDINGS, BAD_USE, INTERRUPTED = 0, 1, 2, 130


def show(text: str = "", indent: int = 0) -> None:
    """Print to stdout, wrapped to the terminal's width."""
    lines = textwrap.wrap(
        text,
        max(shutil.get_terminal_size().columns, indent + 20),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )
    print("\n".join(lines), flush=True)


def tell(text: str) -> None:
    """Progress and errors go to stderr, so that stdout holds only the result."""
    print(text, file=sys.stderr, flush=True)
