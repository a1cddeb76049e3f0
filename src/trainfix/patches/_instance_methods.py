"""Wrap a method of one object, so that all others of its class pay nothing."""

from __future__ import annotations

import functools
from types import MethodType
from typing import Any, Callable


def wrap_method(instance: Any, name: str, fix: Callable[..., Any]) -> Callable[[], None]:
    """Send its calls to `fix(original, ...)`, and return the undo."""
    original, was_its_own = getattr(instance, name), name in vars(instance)

    @functools.wraps(getattr(original, "__func__", original))
    def method(_: Any, *args: Any, **kwargs: Any) -> Any:
        return fix(original, *args, **kwargs)

    # Bound, because torch's schedulers take an optimizer's `step` apart.
    bound = vars(instance)[name] = MethodType(method, instance)

    def undo() -> None:
        if vars(instance).get(name) is not bound:  # under another wrapper, this one has to stay
            return
        del vars(instance)[name]
        if was_its_own:
            vars(instance)[name] = original

    return undo
