"""Read the JSON and TOML formats: listings, lock files and pyproject.toml."""

from __future__ import annotations

import importlib
import json
import re
import sys
from typing import Any, Callable, Iterator, Mapping

from trainfix.audit import listings, requirement, requirements_txt
from trainfix.audit.pin import Pin, unreadable
from trainfix.audit.requirements_txt import CHATTER, Include
from trainfix.inputs import InputError

_CHECKOUTS = ("git", "vcs", "directory", "editable", "virtual")


def from_json(text: str, file: str) -> list[Pin | Include]:
    lines = ("" if CHATTER.match(line) else line for line in text.split("\n"))
    return _read("JSON", json.loads, _json_pins, "\n".join(lines), file)


def from_toml(text: str, file: str) -> list[Pin | Include]:
    try:
        parser = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    except ImportError:
        raise InputError(
            f"{file} is TOML, which before Python 3.11 needs the extra trainfix[toml]: "
            "pip install tomli"
        ) from None
    return _read("TOML", parser.loads, _toml_pins, text, file)


def _read(
    language: str,
    load: Callable[[str], Any],
    pins_of: Callable[[Any, str], Iterator[Pin | Include]],
    text: str,
    file: str,
) -> list[Pin | Include]:
    try:
        document = load(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid {language}: {error}") from None
    try:
        return list(pins_of(document, file))
    except (LookupError, TypeError, AttributeError):  # any shape but the expected ones
        raise InputError(f"{file} is {language}, but no package list or lock file") from None


def _json_pins(document: Any, file: str) -> Iterator[Pin | Include]:
    rows = document if isinstance(document, list) else document.get("packages")
    if rows is not None:  # pip list, conda list, mamba list
        for row in _list(rows):
            yield Pin(_name(row, file), "==" + row["version"].strip(), file)
    elif "_meta" in document:  # Pipfile.lock
        for name, row in (*document["default"].items(), *document.get("develop", {}).items()):
            yield Pin(name, row.get("version", "").strip(), file, row.get("markers", ""))
    else:  # conda env export
        for item in _list(document["dependencies"]):
            if isinstance(item, str):
                yield listings.conda_pin(item, file)
            else:
                for line in _list(item["pip"]):
                    yield from requirements_txt.read_line(line, file)


def _toml_pins(document: Mapping[str, Any], file: str) -> Iterator[Pin | Include]:
    if "project" in document:
        project = document["project"]
        for group in (project["dependencies"], *project.get("optional-dependencies", {}).values()):
            yield from (requirement.parse(line.strip(), file) for line in _list(group))
    elif "lock-version" in document:  # pylock.toml
        yield from (_locked(row, file) for row in _list(document.get("packages", [])))
    else:  # uv.lock, poetry.lock
        yield from (_locked(row, file) for row in _list(document["package"]))


def _locked(row: Mapping[str, Any], file: str) -> Pin:
    version = "==" + row["version"].strip() if "version" in row else ""
    source = row.get("source", {})
    kinds = [kind for kind in _CHECKOUTS if kind in (*row, *source, source.get("type"))]
    marker = row.get("marker") or row.get("markers")
    forks = " or ".join(row.get("resolution-markers", ()))
    marker = marker if isinstance(marker, str) else forks
    return Pin(_name(row, file), version, file, marker, source="a checkout" if kinds else "")


def _name(row: Mapping[str, Any], file: str) -> str:
    """A garbled name could hide a package. pip itself lists leftovers such as "~orch"."""
    name: str = row["name"].strip()
    if not re.fullmatch(r"[\w.~+ -]+", name, re.ASCII):
        raise unreadable(file, name, "a package's name")
    return name


def _list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(value)
    return value
