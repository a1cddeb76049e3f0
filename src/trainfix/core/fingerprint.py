"""Recognise buggy code by its text, in a build whose version says too little."""

from __future__ import annotations

import re
from typing import Sequence

from trainfix.core import locate


class Fingerprint:
    """The functions at fault, as "module:Class.method", and their digests in affected releases.

    The text is read from disk, so it needs no import and no other library's wrapper hides it.
    """

    def __init__(self, *culprits: str, digests: Sequence[str]) -> None:
        self.culprits, self.digests = culprits, tuple(digests)

    def matches(self) -> bool:
        return self.digest() in self.digests

    def digest(self) -> str | None:
        """None if no culprit exists here. Comment lines and blank lines do not count."""
        import hashlib

        texts = ["\n".join(definition(culprit)) for culprit in self.culprits]
        return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12] if any(texts) else None


def definition(culprit: str) -> list[str]:
    """The lines of a "module" or a "module:Class.method"; none if it does not exist."""
    module, _, qualname = culprit.partition(":")
    lines = [line.rstrip() for line in locate.source(module).splitlines()]
    lines = [line for line in lines if line and not line.lstrip().startswith("#")]
    for name in filter(None, qualname.split(".")):
        lines = _block(lines, name)
    return lines


def _block(lines: list[str], name: str) -> list[str]:
    """The least indented definition of `name` in `lines`."""
    header = re.compile(rf"\s*(def|class) {re.escape(name)}\b")
    starts = [(_indent(line), at) for at, line in enumerate(lines) if header.match(line)]
    if not starts:
        return []
    indent, start = min(starts)
    for end in range(start + 1, len(lines)):
        if _indent(lines[end]) <= indent and not lines[end].lstrip().startswith(")"):
            return lines[start:end]
    return lines[start:]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
