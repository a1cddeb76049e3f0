"""What every row of the table has."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import sys
from typing import TYPE_CHECKING, Any, Callable, Collection, ContextManager, Iterator, Sequence

from trainfix.core import locate
from trainfix.core.gate import Gate, Placement
from trainfix.core.hooks import Wrap

if TYPE_CHECKING:
    from trainfix.core.declaration import Patch

ABSENT: Any = object()


class Row:
    """One thing that a library renamed, moved, dropped or gained.

    when: the releases that lack it. Without that, all that its table's gate covers.
    advice: what to write instead. It ends the error wherever the row cannot cure.
    """

    patch: Patch  # its table
    key = ""  # how a program spells it; unique in its table
    errors: tuple[str, ...] = ()  # what Python prints without the row, each a part of one line
    cures = True  # if not, it only gives its advice

    def __init__(self, targets: str | Sequence[str], when: Gate | None, advice: str) -> None:
        self.targets = (targets,) if isinstance(targets, str) else tuple(targets)
        self.when, self.advice, self.was_used = when, advice, False

    @property
    def gate(self) -> Gate:
        return self.when or self.patch.affects

    @property
    def callers(self) -> Collection[str]:
        """The libraries whose own call this row mends. No program has a second way for those."""
        return self.patch.affects.packages if getattr(self.patch, "is_finding", False) else ()

    def is_due(self) -> bool:
        """A git build at an edge counts, since a row looks at the library before it acts."""
        when = self.when
        return when is None or when.place(locate.versions(when.packages)) is not Placement.OUTSIDE

    @staticmethod
    def installed(rows: list[Any], target: str) -> ContextManager[None]:
        """The rows of this kind that are due on one target, whose module is imported."""
        raise NotImplementedError

    def act(self) -> None:
        self.was_used = True
        self.patch.trigger()

    def refusal(self, error: str, advice: str = "") -> str:
        self.was_used = True
        return f"{error}\n{self.patch.id} (trainfix): {advice or self.advice}"


def resolve(reference: str) -> Any:
    """Import and return "module" or "module:Class.name"."""
    module, _, path = reference.partition(":")
    found = importlib.import_module(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    return found


def dotted(reference: str) -> str:
    return reference.replace(":", ".")


def owner_and_name(target: str) -> tuple[Any, str]:
    """The owner is None on a release that lacks it. Nothing is imported."""
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    owner: Any = sys.modules[module]
    for parent in parents:
        owner = getattr(owner, "__dict__", {}).get(parent)
    return owner, name


def function_in(owner: Any, name: str) -> Any:
    stored = None if owner is None else inspect.getattr_static(owner, name, None)
    return stored.__func__ if isinstance(stored, (classmethod, staticmethod)) else stored


@contextlib.contextmanager
def wrapped(owner: Any, name: str, fix: Callable[..., Any], patch: Patch) -> Iterator[None]:
    """Outside every other patch, so that those see only calls that fit the installed release."""
    from trainfix.core import sites

    undo = sites.add_layer(owner, name, Wrap(name, None, True, fix, f"~{patch.id}"))
    try:
        yield
    finally:
        undo()
