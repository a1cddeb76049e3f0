"""Read the versions that Trainer, TRL and PEFT write into a model card."""

from __future__ import annotations

import re
from typing import Iterator

from trainfix.audit.pin import Gap, Item, Pin

MARK = r"#+ Framework versions[ \t]*$"
_VERSION = re.compile(r"[-*] ([\w-]+):? (\d[\w.+!-]*)")


def read(text: str, file: str) -> Iterator[Item]:
    is_in_section = False
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("#"):
            is_in_section = re.match(MARK, line) is not None
        found = is_in_section and _VERSION.fullmatch(line)
        if found:
            yield Pin(found[1].lower(), f"=={found[2]}", f"{file}:{number}")
    yield Gap(file, file, "a model card leaves out accelerate, DeepSpeed and other libraries")
