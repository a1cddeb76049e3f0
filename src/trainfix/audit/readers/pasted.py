"""Read what bug reports hold: `ds_report`, `collect_env`, `transformers env` and `pip show`."""

from __future__ import annotations

import re
from typing import Iterator

from trainfix.audit.pin import Gap, Item, Pin, package_key
from trainfix.audit.readers.listings import VERSIONED_ROW
from trainfix.core.libraries import known_libraries

MARK = (
    r"(deepspeed info|torch version) \.{3}|DeepSpeed general environment info|\[(pip3?|conda)\] \w"
    r"|([-*] )?`?(?i:pytorch|transformers|accelerate|deepspeed|trl|peft)`? version\b[^:\n]{0,30}:"
    r"|Name: \S+\nVersion: "
)
_STATED = re.compile(r"`?([\w-]+)`? (?:version(?: \(.*?\))?:|(?:version|info) \.{3,})\s*([^\s,]+)")
_FROZEN = re.compile(r"([\w.-]+)==(\d\S*)")
_PREFIX = re.compile(r"^[\s>]*(?:[-*] |\[(?:pip3?|conda)\] )?")
_SHOWN = re.compile(r"^Name: (\S+)\n(?=Version: )", re.MULTILINE)


def read(text: str, file: str) -> Iterator[Item]:
    packages = {*map(package_key, known_libraries()), "numpy", "huggingface-hub", "pydantic"}
    lines = _SHOWN.sub(r"\n\1 ", text).replace(" Version: ", " version: ").split("\n")
    for number, whole in enumerate(lines, 1):
        line, where = _PREFIX.sub("", whole).strip(), f"{file}:{number}"
        found = _STATED.match(line) or _FROZEN.match(line) or VERSIONED_ROW.fullmatch(line)
        if found and package_key(found[1]) in packages:
            name, version = found.groups()
            if version[0].isdigit():
                yield Pin(name, f"=={version}", where)
            else:
                yield Pin(name, "", where, absent=version in ("not", "N/A"))  # "not installed"
    yield Gap(file, file, "such a report leaves libraries out; `pip list` has them all")
