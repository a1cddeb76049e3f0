"""A row for something that programs often import and never use, and that nothing can stand for."""

from __future__ import annotations

from typing import Any

from trainfix.core.gate import Gate
from trainfix.patches._changes import Name


def importable(target: str, *, when: Gate, advice: str) -> Name:
    """It can be imported and subclassed. A call stops with the advice."""

    def refuse(cls: type, *args: Any, **kwargs: Any) -> None:
        raise ImportError(row.refusal(row.errors[0]))

    stand_in = type(target.partition(":")[2], (), {"__new__": refuse})
    row = Name(target, when=when, value=stand_in, advice=advice)
    return row
