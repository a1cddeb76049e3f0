"""What the examples have in common."""

from __future__ import annotations

import importlib.util
from typing import Any, Callable

from trainfix.core.gate import Gate
from trainfix.patches.transformers.changed_interface import patch
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank, releases

examples = Examples(patch)


def since(release: str | None, fixed: str | None = None) -> Gate:
    return releases("transformers", since=release, fixed=fixed)


def add(name: str, keys: list[str], program: Callable[[Rank], Any], **example: Any) -> None:
    program.__name__ = "".join(letter if letter.isalnum() else "_" for letter in name)
    examples.of(*keys, **example)(program)


def script(rank: Rank, source: str, **given: Any) -> Any:
    """Run it as a module. A row answers only a name that a program spells out."""
    path = rank.scratch / "script.py"
    path.write_text(source)
    spec: Any = importlib.util.spec_from_file_location("script", path)
    module = importlib.util.module_from_spec(spec)
    vars(module).update(given)
    spec.loader.exec_module(module)
    return module


def attribute(rank: Rank, owner: Any, name: str) -> Any:
    return script(rank, f"found = owner.{name}", owner=owner).found


def imported(rank: Rank, key: str) -> Any:
    module, _, name = key.rpartition(".")
    return script(rank, f"from {module} import {name} as found").found


def rounded(tensor: Any, digits: int = 4) -> list[float]:
    return [round(value, digits) for value in tensor.flatten().tolist()]
