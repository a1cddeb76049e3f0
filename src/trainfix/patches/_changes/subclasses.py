"""Reach the methods of subclasses, those to come too."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from types import MethodType
from typing import Any, Callable, Iterator

Visit = Callable[[type], None]
_visitors: dict[type, list[Visit]] = {}


def family_of(base: type) -> list[type]:
    children: list[type] = type.__subclasses__(base)
    below = (member for child in children for member in family_of(child))
    return list(dict.fromkeys([base, *below]))


@contextlib.contextmanager
def visiting(base: Any, visit: Visit) -> Iterator[None]:
    """Call `visit` with each subclass that there is, and with each new one."""
    if base not in _visitors:
        _visitors[base] = []
        own = vars(base).get("__init_subclass__")

        def __init_subclass__(cls: Any, **options: Any) -> None:
            inherited = super(base, cls).__init_subclass__
            (own.__get__(None, cls) if own else inherited)(**options)
            for visitor in _visitors[base]:
                visitor(cls)

        base.__init_subclass__ = classmethod(__init_subclass__)  # type: ignore[arg-type]
    _visitors[base].append(visit)
    try:
        for member in family_of(base)[1:]:
            visit(member)
        yield
    finally:
        _visitors[base].remove(visit)


class Adapted:
    """Stands in a user's class for a method, and sends instances' calls to `fix(method, ...)`.

    The class itself still shows the plain method, and is pickled with it.
    """

    def __init__(self, method: Any, fix: Callable[..., Any]) -> None:
        functools.update_wrapper(self, method, updated=())
        self.method, self.fix = method, fix

        @functools.wraps(method, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            return fix(method, *args, **kwargs)

        vars(call).update(vars(inspect.unwrap(method)), __signature__=inspect.signature(method))
        self.call = call

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        if instance is None:
            return self.method.__get__(None, kind)
        return MethodType(self.call, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.method], 0)


def has_fix(method: Any, fix: object) -> bool:
    return isinstance(method, Adapted) and (method.fix == fix or has_fix(method.method, fix))
