"""Read a Pipfile or a Pipfile.lock."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from trainfix.audit import table_entry
from trainfix.audit.pin import Pin
from trainfix.audit.readers.locks import CHECKOUT

_SETTINGS = ("source", "requires", "scripts", "pipenv", "_meta")  # any other table is a category


def read(document: Mapping[str, Any], file: str) -> Iterator[Pin]:
    for category, packages in document.items():
        if category not in _SETTINGS:
            group = "" if category in ("packages", "default") else category
            for name, entry in packages.items():
                yield table_entry.parse(name, entry, file)._replace(group=group)


def read_lock(document: Mapping[str, Any], file: str) -> Iterator[Pin]:
    return (pin._replace(source=CHECKOUT) if pin.source else pin for pin in read(document, file))
