"""The rates that trainfix gave an optimizer's groups for the first step of a warm-up.

Each is known by its identity. So once a scheduler, a checkpoint or the user sets a group's
rate, even to an equal value, it is no longer one of these.
"""

from __future__ import annotations

import weakref
from typing import Any, Sequence

# For each optimizer: a rate that was given, and the one that it replaced.
_given: weakref.WeakKeyDictionary[Any, list[tuple[Any, Any]]] = weakref.WeakKeyDictionary()


def give(optimizer: Any, rates: Sequence[Any]) -> None:
    given = []
    for group, rate in zip(optimizer.param_groups, rates):
        before = group["lr"]
        if rate != before:
            group["lr"] = before * 0.0 + rate  # a new object, and a tensor stays one
            given.append((group["lr"], before))
    if given:
        _given[_innermost(optimizer)] = given


def in_force(optimizer: Any) -> list[tuple[dict[str, Any], Any]]:
    """Each group that still has a given rate, with the rate that this replaced."""
    has_groups = _given and hasattr(optimizer, "param_groups")
    given = _given.get(_innermost(optimizer), []) if has_groups else []
    return [
        (group, before)
        for rate, before in given
        for group in optimizer.param_groups
        if group["lr"] is rate
    ]


def take_back(optimizer: Any) -> None:
    for group, before in in_force(optimizer):
        group["lr"] = before


def _innermost(optimizer: Any) -> Any:
    inner = getattr(optimizer, "optimizer", None)
    return _innermost(inner) if inner is not None and inner is not optimizer else optimizer
