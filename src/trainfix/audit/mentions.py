"""A library's pin in a place that no reader looks at, such as a task, a typo or computed code."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from trainfix.audit.pin import Gap, Item, Pin, package_key
from trainfix.audit.readers.requirements_txt import without_comment
from trainfix.core.libraries import known_libraries

_UNREAD = "it is named where audit reads no dependencies"
_CLAUSE = r"[<>=!~]=?=? ?\d+(?:\.\d+)*(?:\.\*)?"
_PIN = re.compile(
    rf"(?<![\w.-])([A-Za-z][\w-]*)(?:\[[\w, -]*\])? ?(?=[<>]|[=!~]=)({_CLAUSE}(?:, ?{_CLAUSE})*)"
)


def pins_in(text: str, file: str) -> Iterator[Pin]:
    libraries = set(map(package_key, known_libraries()))
    for number, line in enumerate(text.split("\n"), 1):
        for name, specifier in _PIN.findall(without_comment(line)):
            if package_key(name) in libraries:
                where = f"{file}:{number}"
                yield Pin(name, specifier.replace(" ", ""), where, group=where)


def added_to(items: Iterable[Item], text: str, file: str) -> Iterator[Item]:
    """Each mention is a gap until `without_read` finds that its library was read after all."""
    yield from items
    yield from (Gap(pin.name, pin.where, _UNREAD) for pin in pins_in(text, file))


def without_read(gaps: Iterable[Gap], pins: Iterable[Pin]) -> list[Gap]:
    read = {pin.package for pin in pins}
    return [gap for gap in gaps if gap.reason != _UNREAD or package_key(gap.name) not in read]
