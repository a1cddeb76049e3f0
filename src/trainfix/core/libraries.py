"""What is known of each patched library: `patches/<library>/_library.py`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import NamedTuple, Sequence

from trainfix.core import locate


class Library(NamedTuple):
    name: str  # as it is imported
    distributions: Sequence[str]  # as it is installed, PyPI's name first
    newest: str  # the newest release that was run, up to which its open bugs are known


@functools.lru_cache(maxsize=None)
def known_libraries() -> dict[str, Library]:
    found = {}
    for folder in pkgutil.iter_modules(importlib.import_module("trainfix.patches").__path__):
        file = f"trainfix.patches.{folder.name}._library"
        if folder.ispkg and locate.spec(file):
            facts = importlib.import_module(file)
            found[folder.name] = Library(folder.name, facts.DISTRIBUTIONS, facts.NEWEST)
    return found
