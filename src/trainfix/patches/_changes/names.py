"""Rows for a name that a module lacks."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import sys
from types import FrameType, ModuleType
from typing import Any, Callable, Iterator

from trainfix.core.gate import Gate
from trainfix.patches._changes.row import ABSENT, Row, dotted, resolve, wrapped
from trainfix.patches._changes.stopping import is_traced, stopping_look_up
from trainfix.patches._overrides import override_name


def lacking(module: str, name: str) -> tuple[str, ...]:
    """How Python says that a module lacks a name."""
    return (
        f"cannot import name '{name}' from '{module}'",
        f"module '{module}' has no attribute '{name}'",
        f"module {module} has no attribute {name}",  # as Hugging Face's lazy modules word it
    )


class Name(Row):
    """`from module import name`, or `module.name`, given as "module:name".

    to: where it is now, as "module:name". Or give its `value`. With neither it only advises.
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
        module, _, self.name = target.partition(":")
        super().__init__(module, when, advice or (f"Use {dotted(to)}." if to else ""))
        self.key, self.errors = dotted(target), lacking(module, self.name)
        self.to, self.value, self.cures = to, value, bool(to) or value is not ABSENT

    @staticmethod
    def installed(rows: list[Name], target: str) -> contextlib.AbstractContextManager[None]:
        return answering(sys.modules[target], {row.name: row for row in rows})

    def supply(self, error: type[Exception]) -> Any:
        if not self.cures:
            raise error(self.refusal(self.errors[error is AttributeError]))
        found = resolve(self.to) if self.to else self.value
        self.act()
        return found


@contextlib.contextmanager
def answering(module: ModuleType, rows: dict[str, Any]) -> Iterator[None]:
    """Have a module ask these rows, by name, for what it lacks. It keeps no answer."""
    title, rows = module.__name__, dict(rows)

    def answer(name: str, ask: Callable[[], Any], frame: FrameType | None) -> Any:
        try:
            return ask()
        except AttributeError:
            error = stopping_look_up(name, _outside_trainfix(frame))
            if error is None:
                raise
        return rows[name].supply(error)

    def lack(name: str) -> Any:
        raise AttributeError(f"module {title!r} has no attribute {name!r}")

    own = vars(module).get("__getattr__", lack)

    def __getattr__(name: str) -> Any:
        if name not in rows or is_traced():
            return own(name)
        return answer(name, functools.partial(own, name), sys._getframe(1))

    def of_lazy_module(original: Any, self: ModuleType, name: str) -> Any:
        if name not in rows or self.__name__ != title or is_traced():
            return original(self, name)
        return answer(name, functools.partial(original, self, name), sys._getframe(1))

    # A lazy module is wrapped on its class, as transformers puts a second copy in its own place.
    is_lazy = hasattr(type(module), "__getattr__")
    patch = next(iter(rows.values())).patch
    with contextlib.ExitStack() as stack:
        stack.callback(rows.clear)  # under a later hook ours stays, and only passes calls through
        if is_lazy:
            stack.enter_context(wrapped(type(module), "__getattr__", of_lazy_module, patch))
        else:
            stack.callback(_restore, vars(module), __getattr__, None if own is lack else own)
            vars(module)["__getattr__"] = __getattr__
        yield


def _restore(namespace: dict[str, Any], ours: object, before: object) -> None:
    if namespace.get("__getattr__") is ours:
        del namespace["__getattr__"]
        namespace.update({"__getattr__": before} if before else {})


def _outside_trainfix(frame: FrameType | None) -> FrameType | None:
    ours = (__name__, "trainfix.core.sites")
    while frame is not None and frame.f_globals.get("__name__") in ours:
        frame = frame.f_back
    return frame


class Imported(Row):
    """A name that one library's module imports from another library, which lacks it.

    It is there only while that module's body runs. A module that is missing is made for as long.
    by: the importing module. make: returns what stands for the name.
    """

    def __init__(
        self,
        target: str,
        *,
        by: str,
        make: Callable[[], object],
        when: Gate | None = None,
        advice: str,
    ) -> None:
        super().__init__(by, when, advice)
        self.source, _, self.name = target.partition(":")
        self.key, self.make = dotted(target), make
        self.errors = (lacking(self.source, self.name)[0], f"No module named '{self.source}'")

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Imported], target: str) -> Iterator[None]:
        missing = [row for row in rows if not hasattr(_imported(row.source), row.name)]
        with contextlib.ExitStack() as stack:
            for row in missing:
                # Asked for anew, because a lazy import can put another object in its place.
                module = _imported(row.source)
                if module is None:
                    module = ModuleType(row.source)
                    stack.enter_context(override_name(sys.modules, row.source, module))
                stack.enter_context(override_name(vars(module), row.name, row.make()))
            yield
        for row in missing:
            if row.name in getattr(sys.modules.get(target), "__dict__", ()):
                row.act()


def _imported(module: str) -> ModuleType | None:
    is_there = module in sys.modules or importlib.util.find_spec(module) is not None
    return importlib.import_module(module) if is_there else None
