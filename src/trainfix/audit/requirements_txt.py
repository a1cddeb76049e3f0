"""Read a requirements file or a saved `pip freeze`, by pip's rules."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from trainfix.audit import requirement
from trainfix.audit.pin import Pin, unreadable

_COMMENT = re.compile(r"(?:^|\s)#")
_OPTION = re.compile(r"(--[a-z][a-z-]*|-[a-zA-Z])[\s=]*(.*)")
_TRAILING_OPTION = re.compile(r"\s(?:--[a-z]|-[Cfi]\s)")
_INCLUDES = {"-r": False, "--requirement": False, "-c": True, "--constraint": True}
_LONGEST_LINE = 10_000  # without its hashes; the patterns for URLs would crawl on more
_EDITABLE = ("-e", "--editable")
# pip, uv and mamba print these beside a listing, and people save them with it.
CHATTER = re.compile(
    r"(WARNING|DEPRECATION):|\[notice\]|You (are using|should consider)|Using Python "
    r"|List of packages in environment:"
)


class Include(NamedTuple):
    path: str
    constraint: bool
    where: str


def read(text: str, file: str) -> Iterator[Pin | Include]:
    for number, line in _logical_lines(text):
        yield from read_line(line, f"{file}:{number}")


def read_line(line: str, where: str) -> Iterator[Pin | Include]:
    """An option such as --index-url gives nothing."""
    bare = _TRAILING_OPTION.split(line, 1)[0].strip()
    if len(bare) > _LONGEST_LINE:
        raise unreadable(where, line, "a requirement")
    if not line.startswith("-"):
        yield requirement.parse(bare, where)
        return
    parsed = _OPTION.fullmatch(line)
    if parsed is None:
        raise unreadable(where, line, "a requirement")
    option, value = parsed.group(1), parsed.group(2).strip("\"'")
    if option in (*_INCLUDES, *_EDITABLE) and not value:
        raise unreadable(where, line, "followed by a path")
    if option in _INCLUDES:
        yield Include(value, _INCLUDES[option], where)
    elif option in _EDITABLE:
        named = requirement.NAMED_URL.fullmatch(value)
        yield (requirement.parse if named else requirement.located)(value, where)


def without_comment(line: str) -> str:
    return _COMMENT.split(line, 1)[0].rstrip()


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. Continuations are joined and comments dropped."""
    parts: list[str] = []
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        line = without_comment(physical)
        parts.append(line[:-1] if line.endswith("\\") else line)
        if not line.endswith("\\"):
            joined = "".join(parts).strip()
            if joined and not CHATTER.match(joined):
                yield number - len(parts) + 1, joined
            parts = []
