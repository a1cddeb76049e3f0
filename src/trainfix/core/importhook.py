"""A sys.meta_path finder that lets a callback run the body of each watched module.

Unlike a post-import hook it can act before the body, and it sees reloads.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, Iterable, Sequence

    RunBody = Callable[[str, Callable[[], None]], None]


class ImportWatcher:
    def __init__(self, run_body: RunBody) -> None:
        self.run_body = run_body
        self.watched: frozenset[str] = frozenset()
        self._asking: set[tuple[int, str]] = set()

    def watch(self, names: Iterable[str]) -> None:
        self.watched = self.watched.union(names)
        if self.watched and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self.watched = frozenset()
        if self in sys.meta_path:
            # A new list: removing in place would make an import under way skip a finder.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def wait_for_other_threads(self) -> None:
        """Let imports that began before they were watched finish. Hold no lock while calling."""
        wait = getattr(sys.modules.get("_frozen_importlib"), "_lock_unlock_module", None)
        if wait is not None:
            for name in self.watched:
                wait(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.watched:
            return None
        question = (_thread.get_ident(), name)
        if question in self._asking:  # another hook, such as wrapt's, is asking us back
            return None
        self._asking.add(question)
        try:
            answers = (_ask(finder, name, path, target) for finder in list(sys.meta_path))
            spec = next(filter(None, answers), None)
        finally:
            self._asking.discard(question)
        if spec is not None and spec.loader is not None:
            modern = hasattr(spec.loader, "exec_module")
            loader: Any = (_Loader if modern else _LegacyLoader)(spec.loader, self.run_body)
            spec.loader = loader
        return spec


def _ask(
    finder: Any, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    spec: ModuleSpec | None = None
    if hasattr(finder, "find_spec"):
        spec = finder.find_spec(name, path, target)
    elif sys.version_info < (3, 12):  # such as wrapt's before 1.14
        from importlib.util import spec_from_loader

        loader = finder.find_module(name, path)
        spec = loader and spec_from_loader(name, loader)
    return spec


class _LegacyLoader:
    """Has no exec_module, for a loader that has none."""

    def __init__(self, loader: Any, run_body: RunBody) -> None:
        self._loader, self._run_body = loader, run_body

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def load_module(self, name: str) -> ModuleType:
        self._run_body(name, lambda: self._loader.load_module(name))
        return sys.modules[name]


class _Loader(_LegacyLoader):
    def exec_module(self, module: ModuleType) -> None:
        # Step aside first: pkg_resources and others look at the loader's type.
        spec: Any = module.__spec__
        if spec is not None and spec.loader is self:
            spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._run_body(module.__name__, lambda: self._loader.exec_module(module))
