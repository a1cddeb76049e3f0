"""A call that was written for another release, while rows rewrite it."""

from __future__ import annotations

import inspect
import weakref
from inspect import Parameter
from types import FunctionType
from typing import Any, Callable, Mapping, MutableMapping, NoReturn

_EMPTY = Parameter.empty
_PLAIN = (type(None), bool, int, float, str, list, tuple, dict)
# Weak, as a method holds its class, and whatever model its closure names.
_signatures: MutableMapping[Any, inspect.Signature] = weakref.WeakKeyDictionary()


class Refused(Exception):
    """The call cannot be honoured. The text, if there is one, replaces the row's advice."""


class Call:
    """Arguments go by the installed release's names, whether they came by position or not."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, list(args), dict(kwargs)
        self.parameters = signature_of(function).parameters
        self.slots = positional(self.parameters)
        self.afterwards: list[Callable[[Any], Any]] = []  # each takes the result, and returns it

    @property
    def owner(self) -> Any:
        """`self` or `cls`."""
        return self.args[0]

    @property
    def has_too_many(self) -> bool:
        return len(self.args) > len(self.slots) and not self._has(Parameter.VAR_POSITIONAL)

    def takes(self, name: str) -> bool:
        return name in self.parameters or self._has(Parameter.VAR_KEYWORD)

    def has(self, name: str) -> bool:
        return name in self.kwargs or name in self.slots[: len(self.args)]

    def get(self, name: str) -> Any:
        """What the caller gave, else the parameter's default, else None."""
        if name in self.slots[: len(self.args)]:
            return self.args[self.slots.index(name)]
        default = self.parameters[name].default if name in self.parameters else None
        return self.kwargs.get(name, None if default is _EMPTY else default)

    def set(self, name: str, value: object) -> None:
        if name in self.slots[: len(self.args)]:
            self.args[self.slots.index(name)] = value
        else:
            self.kwargs[name] = value

    def drop(self, name: str) -> None:
        if name in self.slots[: len(self.args)] and self.parameters[name].default is not _EMPTY:
            self.set(name, self.parameters[name].default)
        self.kwargs.pop(name, None)

    def give(self, name: str, value: object) -> None:
        """As `set`, but refuses to overrule another value that the caller chose."""
        default = self.parameters[name].default if name in self.parameters else None
        if self.has(name) and not is_among(self.get(name), (value, default, None)):
            self.refuse(f"The call also gives `{name}`, with another value. Give only that.")
        self.set(name, value)

    def refuse(self, advice: str = "") -> NoReturn:
        raise Refused(advice)

    def _has(self, kind: object) -> bool:
        return any(parameter.kind is kind for parameter in self.parameters.values())


def is_among(value: object, values: Any) -> bool:
    """Tensors and arrays are not compared."""
    return any(
        value is other
        or (isinstance(value, _PLAIN) and isinstance(other, _PLAIN) and value == other)
        for other in values
    )


def signature_of(function: Any) -> inspect.Signature:
    """What a call must fit. A decorator that names its own parameters may take more."""
    if not isinstance(function, FunctionType):
        return inspect.signature(function)
    if function not in _signatures:
        passes_on = function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        _signatures[function] = inspect.signature(function, follow_wrapped=bool(passes_on))
    return _signatures[function]


def positional(parameters: Mapping[str, Parameter]) -> list[str]:
    kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, parameter in parameters.items() if parameter.kind in kinds]
