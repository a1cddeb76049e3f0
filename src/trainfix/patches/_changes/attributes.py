"""Rows for an attribute, a method or an enum member that a class lacks."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from types import FrameType
from typing import Any, Iterator

from trainfix.core.gate import Gate
from trainfix.patches._changes.row import ABSENT, Row, dotted, owner_and_name, resolve
from trainfix.patches._changes.stopping import is_traced, stopping_look_up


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
        if not isinstance(vars(owner).get("__dir__"), _Listing):
            owner.__dir__ = _Listing(owner)
        try:
            yield
        finally:
            if vars(owner).get(name) is stand_in:
                delattr(owner, name)
            listing = vars(owner).get("__dir__")
            if isinstance(listing, _Listing):
                listing.leave_if_idle()

    def supply(self, instance: Any, kind: type) -> Any:
        self.act()
        if self.to and ":" not in self.to:
            return operator.attrgetter(self.to)(kind if instance is None else instance)
        found: Any = resolve(self.to) if self.to else self.value
        return found.__get__(instance, kind) if hasattr(type(found), "__get__") else found


class _Missing:
    """It gives way to whatever else would answer: the instance, a later base, a `__getattr__`."""

    def __init__(self, row: Attribute, owner: type) -> None:
        self.row, self.owner, self.name = row, owner, row.name

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        name, kind = self.name, type(instance) if kind is None else kind
        subject = kind if instance is None else instance
        if _is_inherited(name, kind, self.owner):
            return getattr(super(self.owner, subject), name)
        if is_traced():
            raise AttributeError(name)
        title = (
            f"type object {kind.__name__!r}" if instance is None else f"{kind.__name__!r} object"
        )
        row, lacking = self.row, f"{title} has no attribute {name!r}"
        if hasattr(type(subject), "__getattr__"):
            with contextlib.suppress(AttributeError):
                return type(subject).__getattr__(subject, name)
        if not stopping_look_up(name, sys._getframe(1), row.callers):
            if instance is None and _goes_through_dir(name, sys._getframe(1)):
                return self
            raise AttributeError(lacking)
        if not row.cures:
            raise MissingAttributeError(row.refusal(lacking))
        return row.supply(instance, kind)


def _is_inherited(name: str, kind: type, after: type) -> bool:
    return any(name in vars(base) for base in kind.__mro__[kind.__mro__.index(after) + 1 :])


vars(_is_inherited)["_dynamo_marked_constant"] = True  # torch.compile runs it, and cannot trace it


def _goes_through_dir(name: str, frame: FrameType) -> bool:
    """`dir(Class)` cannot be kept from listing the name, and a loop over it must not fail."""
    in_comprehension = frame.f_code.co_name.endswith(("comp>", "<genexpr>"))
    codes = [found.f_code for found in (frame, in_comprehension and frame.f_back) if found]
    is_named = any(name in (*code.co_names, *code.co_consts) for code in codes)
    return not is_named and any("dir" in code.co_names for code in codes)


class _Listing:
    """An instance's `__dir__`, less the stand-ins. TorchScript would compile a function."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.own = owner, vars(owner).get("__dir__")

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        return functools.partial(self.names, *(() if instance is None else (instance,)))

    def names(self, instance: Any) -> list[str]:
        listed = self.own(instance) if self.own else super(self.owner, instance).__dir__()
        ours = self._stand_ins()
        return [name for name in listed if name not in ours or hasattr(instance, name)]

    def leave_if_idle(self) -> None:
        if not self._stand_ins():
            del self.owner.__dir__
            if self.own:
                self.owner.__dir__ = self.own

    def _stand_ins(self) -> set[str]:
        return {name for name, found in vars(self.owner).items() if type(found) is _Missing}


class MissingAttributeError(Exception):
    """Not an AttributeError, which a model's `__getattr__` would replace with its own."""
