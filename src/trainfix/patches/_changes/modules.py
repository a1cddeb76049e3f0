"""Rows for a module that was moved or dropped."""

from __future__ import annotations

import contextlib
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, Iterator, Sequence

from trainfix.core.gate import Gate
from trainfix.patches._changes.names import answering, lacking
from trainfix.patches._changes.row import Row
from trainfix.patches._changes.stopping import would_stop


class Module(Row):
    """`import package.module`. Each missing package on the way to it needs a row too.

    to: the modules that hold its names now, asked in order. `Name` rows can add more, so the
        list may be empty. Without it the row only advises.
    """

    def __init__(
        self,
        module: str,
        *,
        when: Gate | None = None,
        to: str | Sequence[str] | None = None,
        advice: str = "",
    ) -> None:
        self.to = [to] if isinstance(to, str) else list(to or ())
        moved = f"Import from {' or '.join(self.to)}." if self.to else ""
        super().__init__(module.rpartition(".")[0] or module, when, advice or moved)
        self.key, self.cures = module, to is not None
        self.errors = (f"No module named '{module}'", *lacking(*module.rpartition(".")[::2]))

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Module], target: str) -> Iterator[None]:
        finder = _Finder({row.key: row for row in rows})
        children = {row.key.rpartition(".")[2]: row for row in rows}  # for `package.module.name`
        sys.meta_path.append(finder)  # last, so that it is asked only for what is missing
        try:
            with answering(sys.modules[target], children):
                yield
        finally:
            sys.meta_path = [other for other in sys.meta_path if other is not finder]

    def supply(self, error: type[Exception]) -> ModuleType:
        return importlib.import_module(self.key)

    def forward(self, name: str) -> Any:
        homes = [importlib.import_module(home) for home in self.to]
        if name == "__all__":
            return [found for home in homes for found in vars(home) if not found.startswith("_")]
        for home in () if name.startswith("__") else homes:
            if hasattr(home, name):
                return getattr(home, name)
        raise AttributeError(f"module {self.key!r} has no attribute {name!r}")


class _Finder:
    def __init__(self, rows: dict[str, Module]) -> None:
        self.rows = rows

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self.rows:
            return None
        row, importer = self.rows[name], _importer(sys._getframe(1))
        if importer is None or not would_stop(ModuleNotFoundError, importer):
            return None
        if not row.cures:  # not ModuleNotFoundError, which `from package import module` hides
            raise ImportError(row.refusal(row.errors[0]), name=name)
        return ModuleSpec(name, self, loader_state=row, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        row = self.rows[module.__name__]
        vars(module)["__getattr__"] = row.forward
        row.act()


def _importer(frame: FrameType | None) -> FrameType | None:
    """None if the search is only a question, as `importlib.util.find_spec` asks it."""
    while frame is not None and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    caller = frame and frame.f_back
    return caller if caller and caller.f_code.co_name == "_find_and_load_unlocked" else None
