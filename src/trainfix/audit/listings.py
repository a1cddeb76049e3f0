"""Read the text that conda exports, and the tables of `pip list` and `conda list`."""

from __future__ import annotations

import re
from typing import Iterator

from trainfix.audit import conda, requirements_txt
from trainfix.audit.pin import Pin, unreadable
from trainfix.audit.requirements_txt import CHATTER, Include

_TABLE_HEADER = re.compile(r"^[ \t]*(?:Package|(?:# )?Name)[ \t]+Version\b.*", re.MULTILINE)
CONDA_EXPORT = re.compile(r"^@EXPLICIT|^# \$ conda create --name", re.MULTILINE)
ENVIRONMENT = re.compile(r"^dependencies[ \t]*:", re.MULTILINE)
_ROW = re.compile(r"([\w.~-]+)\s+(\S+).*")


def is_table(text: str) -> bool:
    """A requirements file may have a comment that looks like conda's header."""
    header = _TABLE_HEADER.search(text)
    return header is not None and ("#" not in header.group() or "Build" in header.group())


def table(text: str, file: str) -> Iterator[Pin]:
    started = False
    for where, line in _lines(text, file, comments=True):
        if not started:
            started = bool(_TABLE_HEADER.match(line))
        elif re.search(r"\w", line) and not line.startswith("#") and not CHATTER.match(line):
            row = _ROW.fullmatch(line.strip())
            if row is None:
                raise unreadable(where, line, "a package and its version")
            yield Pin(row.group(1), f"=={row.group(2)}", where)


def conda_export(text: str, file: str) -> Iterator[Pin]:
    """`conda list --export` and `conda list --explicit`."""
    for where, line in _lines(text, file):
        if line.strip() != "@EXPLICIT":
            yield conda_pin(line.strip(), where)


def environment(text: str, file: str) -> Iterator[Pin | Include]:
    """The `dependencies` of an environment.yml: a list of strings, with pip's list inside it."""
    inside, pip_indent = False, None
    for where, line in _lines(text, file):
        if not line.startswith((" ", "\t", "-")):
            inside = bool(ENVIRONMENT.match(line))
            if inside and line.partition(":")[2].strip() not in ("", "[]"):
                raise unreadable(where, line, "a list with one `- package` on each line")
        elif inside and line.strip() != "---":
            indent, dash, item = line.partition("-")
            if indent.strip() or not dash:
                raise unreadable(where, line.strip(), "an item of the dependencies")
            item = item.strip()
            item = item[1:-1] if item[:1] in "\"'" and item[-1:] == item[:1] else item
            if pip_indent is not None and len(indent) > pip_indent:
                yield from requirements_txt.read_line(item, where)
            elif re.fullmatch(r"pip\s*:", item):
                pip_indent = len(indent)
            else:
                pip_indent = None
                yield conda_pin(item, where)


def conda_pin(text: str, where: str) -> Pin:
    pin = conda.parse(text, where)
    if pin is None:
        raise unreadable(where, text, "a conda package")
    return pin


def _lines(text: str, file: str, comments: bool = False) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        kept = line if comments else requirements_txt.without_comment(line)
        if kept.strip():
            yield f"{file}:{number}", kept
