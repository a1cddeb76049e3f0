"""Rows for an attribute, a method or an enum member that a class lacks."""

from __future__ import annotations

import contextlib
import operator
import sys
from typing import Any, Iterator

from trainfix.core.gate import Gate
from trainfix.patches._changes.row import ABSENT, Row, dotted, owner_and_name, resolve
from trainfix.patches._changes.stopping import stopping_look_up


class Attribute(Row):
    """`instance.name` or `Class.name`, given as "module:Class.name".

    to: its new name, such as "state.epoch", or a "module:name" that stands for it. Or give its
        `value`. A function, a property or a classmethod acts as it would in the class.
        With neither, the row only advises.
    """

    def __init__(
        self,
        target: str,
        *,
        when: Gate | None = None,
        to: str | None = None,
        value: object = ABSENT,
        advice: str = "",
    ) -> None:
        super().__init__(target, when, advice or (f"Use `{dotted(to)}`." if to else ""))
        self.key = target.partition(":")[2]
        self.name = self.key.rpartition(".")[2]
        self.errors = (f"has no attribute '{self.name}'", f"AttributeError: {self.name}")
        self.to, self.value, self.cures = to, value, bool(to) or value is not ABSENT

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Attribute], target: str) -> Iterator[None]:
        owner, name = owner_and_name(target)
        if owner is None or any(name in vars(base) for base in owner.__mro__):
            yield
            return
        stand_in = _Missing(rows[0], owner)
        setattr(owner, name, stand_in)
        try:
            yield
        finally:
            if vars(owner).get(name) is stand_in:
                delattr(owner, name)

    def supply(self, instance: Any, kind: type) -> Any:
        self.act()
        if self.to and ":" not in self.to:
            return operator.attrgetter(self.to)(kind if instance is None else instance)
        found: Any = resolve(self.to) if self.to else self.value
        return found.__get__(instance, kind) if hasattr(type(found), "__get__") else found


class _Missing:
    """It gives way to whatever else would answer: the instance, a later base, a `__getattr__`."""

    def __init__(self, row: Attribute, owner: type) -> None:
        self.row, self.owner = row, owner

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        row, kind = self.row, kind or type(instance)
        subject = kind if instance is None else instance
        with contextlib.suppress(AttributeError):
            return getattr(super(self.owner, subject), row.name)
        title = (
            f"type object {kind.__name__!r}" if instance is None else f"{kind.__name__!r} object"
        )
        lacking = f"{title} has no attribute {row.name!r}"
        if not stopping_look_up(row.name, sys._getframe(1)):
            raise AttributeError(lacking)
        if hasattr(type(subject), "__getattr__"):
            with contextlib.suppress(AttributeError):
                return type(subject).__getattr__(subject, row.name)
        if not row.cures:
            raise MissingAttributeError(row.refusal(lacking))
        return row.supply(instance, kind)


class MissingAttributeError(Exception):
    """Not an AttributeError, which a model's `__getattr__` would replace with its own."""
