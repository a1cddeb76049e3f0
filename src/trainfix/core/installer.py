"""Keep what is installed in step with the selection and with what has been imported.

The session calls everything here with its lock held, except the guards' bodies.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Callable, Iterator

from trainfix.core import locate
from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError, describe, warn
from trainfix.core.hooks import AroundImport, Hook, Undo
from trainfix.core.index import Index
from trainfix.core.judgement import forecast, unmet_need
from trainfix.core.report import APPLIED, FAILED, NOT_NEEDED, PENDING, PROBLEMS, Entry
from trainfix.core.selection import Selection


class Installer:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._patches: dict[str, Patch | None] = {}  # None: its file cannot be loaded
        self._watched: dict[str, set[str]] = {}  # by library
        self._selection: Selection | None = None
        self._verdicts: dict[str, Entry] = {}  # kept until the selection or a module changes
        self._entries: dict[str, Entry] = {}
        self._undos: dict[str, list[Undo]] = {}
        self._in_place: set[Hook] = set()
        self._guarded: dict[Hook, str | None] = {}  # with what each raised
        self._running: set[str] = set()
        self._finished: set[str] = set()
        self._bodies_run = 0
        self._syncing = False

    def wake(self, library: str) -> set[str]:
        """Load a library's patches. Return the modules that they act on, with their packages."""
        modules = self._watched.setdefault(library, set())
        for patch_id, owner in self._index.libraries.items():
            if owner == library and patch_id not in self._patches:
                self._patches[patch_id] = None
                with contextlib.suppress(Exception):  # forecast() reports it
                    self._patches[patch_id] = patch = self._index.load(patch_id)
                    modules.update(hook.module for hook in patch.hooks)
                    modules.update(hook.module.partition(".")[0] for hook in patch.hooks)
        return modules

    def entries(self) -> dict[str, Entry]:
        met = {patch.id for patch in self._patches.values() if patch and patch.triggered}
        return {e.id: Entry(e.id, e.state, e.reason, e.id in met) for e in self._entries.values()}

    def problems(self) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.state in PROBLEMS]

    def before_body(self, module: str) -> set[str]:
        """Reopen what depends on a module that is about to run. Return the other problems' ids."""
        self._running.add(module)
        for patch_id, patch in self._patches.items():
            hooks = [hook for hook in patch.hooks if hook.module == module] if patch else []
            self._in_place.difference_update(hooks)
            for hook in hooks:
                self._guarded.pop(hook, None)
            concerned = hooks or self._index.libraries[patch_id] == module
            if concerned and patch_id not in self._undos:
                self._verdicts.pop(patch_id, None)
                self._entries.pop(patch_id, None)
        return {entry.id for entry in self.problems()}

    def after_body(self, module: str, imported: bool) -> None:
        self._running.discard(module)
        self._bodies_run += 1
        (self._finished.add if imported else self._finished.discard)(module)

    def guards(self, module: str, selection: Selection) -> contextlib.AbstractContextManager[None]:
        """What must be in force while the module's body runs."""
        due = [
            hook
            for patch in filter(None, self._patches.values())
            for hook in patch.hooks
            if isinstance(hook, AroundImport)
            and hook.module == module
            and forecast(self._index, patch.id, selection).state == PENDING
            and hook.fits_versions()
        ]
        return self._guarding(due)

    def sync(self, selection: Selection) -> None:
        if self._syncing:  # a probe or a fix imported a watched module: the loop goes round
            return
        self._syncing = True
        try:
            if selection is not self._selection:
                self._selection = selection
                self._verdicts.clear()
            settled_at = None
            while settled_at != self._bodies_run:
                settled_at = self._bodies_run
                for patch_id in sorted(self._patches):
                    self._settle(patch_id, selection, ())
        finally:
            self._syncing = False

    @contextlib.contextmanager
    def _guarding(self, due: list[AroundImport]) -> Iterator[None]:
        with contextlib.ExitStack() as leaving:
            for hook in due:
                self._guarded[hook] = None
                guard = contextlib.ExitStack()
                self._attempt(hook, guard.enter_context, hook.steps())
                leaving.callback(self._attempt, hook, guard.close)
            yield

    def _attempt(self, hook: Hook, step: Callable[..., object], *arguments: object) -> None:
        try:
            step(*arguments)
        except Exception as error:
            self._guarded[hook] = describe(error)

    def _is_imported(self, module: str) -> bool:
        """Whole, and so is its package: only then are its version and its aliases final."""
        for name in {module, module.partition(".")[0]}:
            if sys.modules.get(name) is None or name in self._running:
                return False
            spec = getattr(sys.modules[name], "__spec__", None)
            if getattr(spec, "_initializing", False) and name not in self._finished:
                return False
        return True

    def _settle(self, patch_id: str, selection: Selection, askers: tuple[str, ...]) -> None:
        library = self._index.libraries[patch_id]
        if patch_id not in self._verdicts:
            if not self._is_imported(library) and patch_id not in self._undos:
                self._entries.pop(patch_id, None)
                return
            self._verdicts[patch_id] = self._judge(patch_id, selection)
        entry, patch = self._verdicts[patch_id], self._patches[patch_id]
        if patch is not None and entry.state == PENDING:
            for need in patch.needs:
                if need in self._patches and need not in askers:
                    self._settle(need, selection, (*askers, patch_id))
                if need in self._entries and self._entries[need].state in PROBLEMS:
                    entry = unmet_need(patch, self._entries[need])
        if patch is not None and entry.state == PENDING:
            try:
                entry = self._install(patch, entry.reason)
            except Exception as error:
                entry = self._verdicts[patch_id] = Entry(patch_id, FAILED, describe(error))
        if patch is not None and entry.state != APPLIED:
            self._uninstall(patch)
        self._entries[patch_id] = entry

    def _judge(self, patch_id: str, selection: Selection) -> Entry:
        installed = patch_id in self._undos  # a probe would now find the bug cured
        verdict = forecast(self._index, patch_id, selection, can_probe=not installed)
        if installed and verdict.state == PENDING:
            return Entry(patch_id, PENDING, self._entries[patch_id].reason)
        return verdict

    def _install(self, patch: Patch, reason: str) -> Entry:
        """Install the hooks whose modules are in: the required ones all at once, or none."""
        hooks = [hook for hook in patch.hooks if hook in self._in_place or hook.fits_versions()]
        if not hooks:
            raise TrainfixError("it has no fix for these versions")
        for guard_error in filter(None, map(self._guarded.get, hooks)):
            raise TrainfixError(guard_error)
        if patch.id not in self._undos:
            for hook in hooks:
                if not hook.optional and not self._is_imported(hook.module):
                    if hook.module not in sys.modules and locate.spec(hook.module) is None:
                        raise TrainfixError(f"the module {hook.module} does not exist")
                    return Entry(patch.id, PENDING, f"{reason}; {hook.module} is not imported yet")
            if all(isinstance(one, AroundImport) and one not in self._guarded for one in hooks):
                return Entry(patch.id, NOT_NEEDED, f"{hooks[0].module} was imported without it")
        for hook in hooks:
            if hook not in self._in_place and self._is_imported(hook.module):
                undos = self._undos.setdefault(patch.id, [])
                undos.append(hook.install(sys.modules[hook.module]))
                self._in_place.add(hook)
        if patch.id in self._undos:
            return Entry(patch.id, APPLIED, reason)
        return Entry(patch.id, PENDING, f"{reason}; {hooks[0].module} is not imported yet")

    def _uninstall(self, patch: Patch) -> None:
        self._in_place.difference_update(patch.hooks)
        for undo in reversed(self._undos.pop(patch.id, [])):
            try:
                undo()
            except Exception as error:
                warn(f"{patch.id} could not undo one of its changes: {describe(error)}")
