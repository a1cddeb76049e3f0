"""Read what `pip list`, `pip inspect` and `conda list` print, as a table or as JSON."""

from __future__ import annotations

import re
from typing import Any, Iterator, Mapping

from trainfix.audit.parsers import as_list
from trainfix.audit.pin import Gap, Item, Pin, unreadable

_HEADER = re.compile(r"^[ \t]*(?:Package|Name|# Name(?=.*Build))[ \t]+Version\b.*", re.MULTILINE)
_ROW = re.compile(r"([\w.~-]+)\s+(\S+).*")
_LINE_NUMBER = re.compile(r"^\d+:")  # from grep -n
VERSIONED_ROW = re.compile(r"([\w~][\w.-]*)\s+(\d[\w.+!~-]*)(?:\s.*)?")


def is_table(text: str) -> bool:
    """grep cuts the header off. Then every line must look like a row."""
    rows = [row for _, row in _rows(text)]
    return bool(_HEADER.search(text) or (rows and all(map(VERSIONED_ROW.fullmatch, rows))))


def read_table(text: str, file: str) -> Iterator[Item]:
    if not _HEADER.search(text):
        yield Gap(file, file, "a list with no header was cut, and may leave libraries out")
    for number, line in _rows(text):
        row = _ROW.fullmatch(line)
        if row is None:
            raise unreadable(f"{file}:{number}", line, "a package and its version")
        yield Pin(row.group(1), f"=={row.group(2)}", f"{file}:{number}")


def _rows(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.strip("-─ ") and not line.startswith("#") and not _HEADER.match(line):
            yield number, _LINE_NUMBER.sub("", line)


def read_json(document: Any, file: str) -> Iterator[Pin]:
    if isinstance(document, dict):
        document = next(document[k] for k in ("packages", "installed", "install") if k in document)
    for entry in as_list(document):
        row = entry.get("metadata", entry)
        yield Pin(name_in(row, file), "==" + row["version"].strip(), file)


def name_in(row: Mapping[str, Any], file: str) -> str:
    """A garbled name could hide a package. pip itself lists leftovers such as "~orch"."""
    name: str = row["name"].strip()
    if not re.fullmatch(r"[\w.~+ -]+", name, re.ASCII):
        raise unreadable(file, name, "a package's name")
    return name
