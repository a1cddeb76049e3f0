"""Import a name that is given as text, as a program's own statement would."""

from __future__ import annotations

from typing import Any


def imported(dotted: str) -> Any:
    """A row answers only a statement: `getattr` is a question, which it leaves unanswered."""
    module, _, name = dotted.rpartition(".")
    found: dict[str, Any] = {}
    exec(f"from {module} import {name} as found", found)
    return found["found"]
