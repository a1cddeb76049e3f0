"""Refuse a target whose parameters are not the ones that its fix was written for."""

from __future__ import annotations

import inspect
from inspect import Parameter
from typing import Any, Callable

from trainfix.core.errors import TrainfixError

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def require_fit(fix: Callable[..., Any], target: Callable[..., Any], name: str) -> None:
    if not callable(target):
        raise TrainfixError(f"{name} is not callable")
    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError):  # compiled code has none to compare
        return
    expected = list(inspect.signature(fix).parameters.values())[1:]
    if not _fits(expected, list(signature.parameters.values())):
        names = ", ".join(_spelled(parameter) for parameter in expected)
        found = ", ".join(_spelled(parameter) for parameter in signature.parameters.values())
        raise TrainfixError(f"{name} takes ({found}), but its fix was written for ({names})")


def _fits(expected: list[Parameter], actual: list[Parameter]) -> bool:
    ours = [parameter for parameter in expected if parameter.kind in _POSITIONAL]
    theirs = [parameter for parameter in actual if parameter.kind in _POSITIONAL]
    # Callers may pass any of them by keyword, but for the instance.
    if any(a.name != b.name and b.name not in ("self", "cls") for a, b in zip(ours, theirs)):
        return False
    hidden = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in actual)
    if not hidden and any(
        parameter.default is Parameter.empty for parameter in ours[len(theirs) :]
    ):
        return False
    if any(parameter.kind in _VARIADIC for parameter in expected):
        return True
    known = {parameter.name for parameter in expected} | {"self", "cls"}
    return all(parameter.name in known for parameter in actual if parameter.kind not in _VARIADIC)


def _spelled(parameter: Parameter) -> str:
    return str(parameter.replace(annotation=Parameter.empty, default=Parameter.empty))
