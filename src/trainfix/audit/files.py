"""Read a file of pins and those that it includes."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from trainfix.audit import formats, mentions, text
from trainfix.audit.pin import Gap, Include, Pin
from trainfix.inputs import STDIN, InputError, label

MAX_DEPTH = 100


class Reading(NamedTuple):
    pins: list[Pin]
    gaps: list[Gap]


def read(path: str) -> Reading:
    found = Reading([], [])
    done: set[tuple[str, bool, str]] = set()

    def visit(path: str, content: str, by: Include, chain: dict[str, str]) -> None:
        for item in formats.read(content, label(path)):
            if isinstance(item, Gap):
                found.gaps.append(item)
                continue
            constraint, group = by.constraint or item.constraint, by.group or item.group
            item = item._replace(constraint=constraint, group=group)
            if isinstance(item, Pin):
                found.pins.append(item)
                continue
            included = _resolve(item, path, chain)
            real = os.path.realpath(included)
            if (real, constraint, group) not in done:
                done.add((real, constraint, group))
                visit(included, _included_text(included, item), item, {**chain, real: included})

    visit(path, text.read(path), Include(path, False, ""), {os.path.realpath(path): label(path)})
    if not (found.pins or found.gaps):
        if path == STDIN:  # most likely the command before the pipe failed
            raise InputError("<stdin> lists no packages")
        found.gaps.append(Gap(path, path, "it is empty, or lists no packages"))
    return found._replace(gaps=mentions.without_read(found.gaps, found.pins))


def _resolve(include: Include, including: str, chain: dict[str, str]) -> str:
    """`chain` maps the real path of each file being read to its name."""
    target = re.sub(r"^file:(//)?", "", os.path.expandvars(include.path))
    if "://" in target:
        raise InputError(f"{include.where}: audit downloads nothing; save that URL to a file")
    path = os.path.join(os.path.dirname(including) or ".", os.path.expanduser(target))
    path = path if os.path.exists(path) else path.replace("\\", "/")  # written on Windows
    path = re.sub(r"^(\./)+(?!-$)", "", path)
    if os.path.realpath(path) in chain:
        loop = " -> ".join([*chain.values(), path])
        raise InputError(f"{include.where}: these files include each other in a loop: {loop}")
    if len(chain) >= MAX_DEPTH:
        raise InputError(f"{include.where}: includes are nested more than {MAX_DEPTH} deep")
    return path


def _included_text(path: str, include: Include) -> str:
    try:
        return text.read(path)
    except InputError as error:
        raise InputError(f"{include.where}: {error}") from error
