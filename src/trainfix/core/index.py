"""Which patches exist, known from file names alone: `patches/<library>/<bug>.py`."""

from __future__ import annotations

import os
import sys

from trainfix.core.errors import TrainfixError, UnknownPatchError, nearest, warn
from trainfix.core.settings import asks_for_plugins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection, Iterable

    from trainfix.core.declaration import Patch


class Index:
    """The patches in one package. A declaration is loaded only when it is asked for."""

    def __init__(self, package: str = "trainfix.patches", plugins: bool | None = None) -> None:
        """`plugins`: list other packages' patches too. By default, as TRAINFIX_PLUGINS says."""
        __import__(package)
        self.package = package
        folder = sys.modules[package].__path__[0]
        import_names = getattr(sys.modules[package], "IMPORT_NAMES", {})
        self._modules: dict[str, str] = {}  # as `declared_in` takes them
        # The import name of the library whose import loads each patch.
        self.libraries: dict[str, str] = {}
        for library in _public_modules(folder):
            for bug in _public_modules(os.path.join(folder, library)):
                for name in import_names.get(library, [library]):
                    patch_id = f"{name}-{bug}".lower().replace("_", "-")
                    which = f":{name}" if library in import_names else ""
                    self._modules[patch_id] = f"{package}.{library}.{bug}{which}"
                    self.libraries[patch_id] = name
        self._plugins: dict[str, Patch | TrainfixError] | None = None
        self._resolved: dict[str, list[str]] = {}
        if asks_for_plugins(os.environ) if plugins is None else plugins:
            self.add_plugins()

    def add_plugins(self) -> None:
        if self._plugins is not None:
            return
        from trainfix.core import plugins

        self._plugins = {}
        for patch_id, entry_point in plugins.entry_points().items():
            if patch_id in self.libraries:
                warn(f"the entry point {patch_id} is ignored: trainfix has a patch with that id")
                continue
            try:
                self._plugins[patch_id] = patch = plugins.load(patch_id, entry_point.reference)
                self.libraries[patch_id] = patch.library
            except TrainfixError as error:
                self._plugins[patch_id] = error
                self.libraries[patch_id] = "sys"  # always imported, so it is reported at once
        self._resolved = {}  # a need that was unknown may be one of these

    def from_plugins(self) -> set[str]:
        """The ids of other packages' patches that have loaded."""
        found = (self._plugins or {}).items()
        return {patch_id for patch_id, loaded in found if not isinstance(loaded, TrainfixError)}

    @property
    def ids(self) -> list[str]:
        return sorted(self.libraries)

    def require(self, ids: Iterable[object]) -> None:
        require_among(ids, self.libraries)

    def load(self, patch_id: str) -> Patch:
        if self._plugins and patch_id in self._plugins:
            plugin = self._plugins[patch_id]
            if isinstance(plugin, TrainfixError):
                raise plugin
            return plugin
        patch: Patch = declared_in(self._modules[patch_id], "patch")
        return patch

    def loadable(self, ids: Iterable[str] | None = None) -> list[Patch]:
        """Every declaration but those that raise, which a report has as failed."""
        patches = []
        for patch_id in self.ids if ids is None else ids:
            try:
                patches.append(self.load(patch_id))
            except Exception:
                continue
        return patches

    def reproducer(self, patch_id: str) -> str:
        """The module that proves a patch. For our own, it mirrors the one that declares it."""
        if patch_id not in self._modules:
            return self.load(patch_id).reproducer or "trainfix.repros.kit.missing"
        return self._modules[patch_id].replace(".patches.", ".repros.", 1)

    def needs(self, patch_id: str) -> tuple[str, ...]:
        """A patch that cannot be loaded needs nothing: it is reported as failed."""
        try:
            return self.load(patch_id).needs
        except Exception:
            return ()

    def with_needs(self, ids: Iterable[str]) -> set[str]:
        """The ids and, transitively, all that they need. Unknown ids are left out."""
        return {needed for patch_id in ids for needed in self.needs_first(patch_id)}

    def needs_first(self, patch_id: str) -> list[str]:
        """The order to install in: all that a patch needs, then itself."""
        if patch_id not in self._resolved:
            self._resolved[patch_id] = self.walk(patch_id, self.needs, set())
        return self._resolved[patch_id]

    def walk(self, start: str, needs: Callable[[str], Iterable[str]], seen: set[str]) -> list[str]:
        """Each id reached through `needs`, once. Outside a cycle it follows all that it needs."""
        if start in seen or start not in self.libraries:
            return []
        seen.add(start)
        return [
            *(reached for need in needs(start) for reached in self.walk(need, needs, seen)),
            start,
        ]


def declared_in(module: str, name: str) -> Any:
    """What a file declares under `name`. "module:library" is its `declare(library)`."""
    module, _, library = module.partition(":")
    __import__(module)
    return sys.modules[module].declare(library) if library else getattr(sys.modules[module], name)


def require_among(ids: Iterable[object], known: Collection[str]) -> None:
    for patch_id in ids:
        if not isinstance(patch_id, str):
            raise TypeError(f"a patch id is a string, one an argument; got {patch_id!r}")
        if patch_id not in known:
            hint = nearest(patch_id.lower(), sorted(known))
            raise UnknownPatchError(f"no patch has the id {patch_id!r}; did you mean {hint!r}?")


def _public_modules(folder: str) -> list[str]:
    try:
        files = os.listdir(folder)
    except OSError:  # inside a zip file, as Spark and pex ship packages
        import pkgutil

        files = [module.name for module in pkgutil.iter_modules([folder])]
    parts = (file.partition(".") for file in files)
    return [name for name, _, end in parts if end in ("", "py", "pyc") and name[:1].isalpha()]
