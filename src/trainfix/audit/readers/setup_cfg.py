"""Read a setup.cfg."""

from __future__ import annotations

import configparser
import re
from typing import Iterator

from trainfix.audit.pin import Include, Item, in_group
from trainfix.audit.readers import requirements_txt
from trainfix.inputs import InputError

# On one line, a semicolon starts either the next requirement or a marker.
_SEPARATOR = re.compile(r";(?![^;]*[\"'])")


def read(text: str, file: str) -> Iterator[Item]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text, file)
    except configparser.Error as error:
        raise InputError(f"{file} is not valid INI: {' '.join(str(error).split())[:200]}") from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    for key, value in sections.get("options", {}).items():
        if key.replace("-", "_") == "install_requires":
            yield from _requirements(value, file)
        elif key.replace("-", "_") == "tests_require":
            yield from in_group(_requirements(value, file), key)
    for extra, value in sections.get("options.extras_require", {}).items():
        yield from in_group(_requirements(value, file), extra)


def _requirements(value: str, file: str) -> Iterator[Item]:
    if value.strip().startswith("file:"):
        paths = value.partition(":")[2].split(",")
        yield from (Include(path.strip(), False, file) for path in paths if path.strip())
        return
    for line in value.split("\n") if "\n" in value else _SEPARATOR.split(value):
        line = requirements_txt.without_comment(line).strip()
        if line and not re.fullmatch(r"%\(.+\)s", line):  # another extra, which is read too
            yield from requirements_txt.read_line(line, file)
