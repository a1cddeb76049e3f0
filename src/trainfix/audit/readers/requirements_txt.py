"""Read a requirements file or a saved `pip freeze`, by pip's rules."""

from __future__ import annotations

import os
import re
from typing import Iterator

from trainfix.audit import requirement
from trainfix.audit.pin import Gap, Include, Item, Pin, shortened, unreadable

_COMMENT = re.compile(r"(?:^|\s)#")
_OPTION = re.compile(r"(--[a-z][a-z-]*|-[a-zA-Z])[\s=]*(.*)")
_TRAILING_OPTION = re.compile(r"\s(?:--[a-z]|-[Cfi]\s)")
_INCLUDES = {"-r": False, "--requirement": False, "-c": True, "--constraint": True}
_LONGEST_LINE = 10_000  # without its hashes; the patterns for URLs would crawl on more
_EDITABLE = ("-e", "--editable")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # the only form that pip expands
_FROZEN_EDITABLE = re.compile(r"# Editable .*\(([\w.-]+)(===?[^\s)]+)\)")


def read(text: str, file: str) -> Iterator[Item]:
    described = None  # `pip freeze` gives an editable install's version in a comment above it
    for number, line in _logical_lines(text):
        where, comment = f"{file}:{number}", _FROZEN_EDITABLE.match(line)
        if comment:
            described = Pin(comment.group(1), comment.group(2), where)
            yield described
        else:
            if not (described and line.startswith(_EDITABLE)):
                yield from read_line(line, where)
            described = None


def read_line(line: str, where: str) -> Iterator[Item]:
    """An option such as --index-url gives nothing."""
    line = _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], line.strip())
    bare = _TRAILING_OPTION.split(line, maxsplit=1)[0].strip()
    if len(bare) > _LONGEST_LINE:
        raise unreadable(where, line, "a requirement")
    unset = _VARIABLE.search(bare)
    if line.startswith("-"):
        yield from _option(line, where)
    elif unset and "://" not in bare:
        yield from unresolved(bare, where, f"{unset.group(1)} is not set")
    else:
        yield requirement.parse(bare, where)


def unresolved(text: str, where: str, reason: str) -> Iterator[Item]:
    """A requirement with a placeholder in it. Its name may still be plain."""
    yield Gap(shortened(text), where, reason)
    named = re.match(r"\w[\w.-]*(\[[\w, .-]*\])?(?=\s*[=<>~!@])", text)
    if named:
        yield requirement.parse(named.group(), where)


def _option(line: str, where: str) -> Iterator[Item]:
    parsed = _OPTION.fullmatch(line)
    if parsed is None:
        raise unreadable(where, line, "a requirement")
    option, value = parsed.group(1), parsed.group(2).strip("\"'")
    if len(option) > 4:  # pip takes an abbreviation
        option = next(
            (spelled for spelled in (*_INCLUDES, *_EDITABLE) if spelled.startswith(option)), option
        )
    if option in (*_INCLUDES, *_EDITABLE) and not value:
        raise unreadable(where, line, "followed by a path")
    if option in _INCLUDES:
        yield Include(value, _INCLUDES[option], where)
    elif option in _EDITABLE:
        value = _TRAILING_OPTION.split(value, maxsplit=1)[0]
        named = requirement.NAMED_URL.fullmatch(value)
        yield (requirement.parse if named else requirement.located)(value, where)
    elif re.search(r"(^|\s)(-[rce]|--requirement|--editable|\w[\w.-]*==\d)", value):
        yield Gap(shortened(line), where, "put each option and each package on a line of its own")


def without_comment(line: str) -> str:
    return _COMMENT.split(line, maxsplit=1)[0].rstrip()


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. Continuations are joined and comments dropped."""
    parts: list[str] = []
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        line = physical if _FROZEN_EDITABLE.match(physical) else without_comment(physical)
        parts.append(line[:-1] if line.endswith("\\") else line)
        if not line.endswith("\\"):
            joined = "".join(parts).strip()
            if joined:
                yield number - len(parts) + 1, joined
            parts = []
