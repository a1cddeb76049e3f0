"""Keep what is installed in step with the selection and with what has been imported.

The session calls everything here with its lock held, except the guards' bodies.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Callable, Iterable, Iterator

from trainfix.core import aliases, footing, locate
from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError, describe, warn
from trainfix.core.hooks import AroundImport, Hook, Undo
from trainfix.core.index import Index
from trainfix.core.judgement import DUE, STANDBY, decide, for_installing, unmet_need
from trainfix.core.report import APPLIED, FAILED, NOT_NEEDED, OFF, PENDING, PROBLEMS, Entry
from trainfix.core.selection import Selection

Body = Callable[[], None]


class Installer:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.imports = Imports()
        self._records: dict[str, _Record] = {}
        self._decided_under: Selection | None = None
        self._syncing = False

    def load_patches_of(self, library: str) -> set[str]:
        """Return the modules that they act on, with their packages."""
        ids = [
            patch_id for patch_id in self._index.ids if self._index.libraries[patch_id] == library
        ]
        for patch_id in ids:
            if patch_id not in self._records:
                record = self._records[patch_id] = _Record(patch_id, library)
                with contextlib.suppress(Exception):  # decide() reports it
                    record.patch = self._index.load(patch_id)
        modules = {hook.module for patch_id in ids for hook in self._records[patch_id].hooks}
        return modules | {module.partition(".")[0] for module in modules}

    def entries(self) -> list[Entry]:
        """Copies, of the patches whose library is imported."""
        met = {
            record.id
            for record in self._records.values()
            if record.patch and record.patch.triggered
        }
        entries = filter(None, (record.entry for record in self._records.values()))
        return [Entry(entry.id, entry.state, entry.reason, entry.id in met) for entry in entries]

    def before_body(self, module: str, body: Body, selection: Selection) -> Body:
        """Reopen what depends on a module. Return its body, inside the guards that are due."""
        self.imports.begin(module)
        for record in reversed(list(self._records.values())):  # so the first is outermost
            for hook in reversed(record.reopen(module)):
                if isinstance(hook, AroundImport):
                    verdict = decide(self._index, record.id, selection)
                    if verdict.state == DUE and hook.fits_versions():
                        body = record.guard(hook)(body)
        return body

    def sync(self, selection: Selection) -> None:
        if self._syncing:  # a probe or a fix imported a watched module: the loop goes round
            return
        self._syncing = True
        try:
            if selection is not self._decided_under:
                self._decided_under = selection
                for record in self._records.values():
                    record.forget_verdict()
            settled_at = None
            with aliases.batched():
                while settled_at != self.imports.ended:
                    settled_at = self.imports.ended
                    self._settle_all(selection)
        finally:
            self._syncing = False

    def _settle_all(self, selection: Selection) -> None:
        for _, record in sorted(self._records.items()):
            verdict = self._verdict(record, selection)
            if verdict is None or verdict is record.entry:  # too early, or nothing to install
                continue
            due = verdict.state == DUE  # else its needs stay unloaded
            for needed in self._loaded(self._index.needs_first(record.id) if due else [record.id]):
                self._settle(needed, selection)

    def _loaded(self, ids: Iterable[str]) -> list[_Record]:
        return [self._records[patch_id] for patch_id in ids if patch_id in self._records]

    def _verdict(self, record: _Record, selection: Selection) -> Entry | None:
        """None until the patch's library is imported."""
        if not record.verdict and (record.undos or self.imports.is_whole(record.library)):
            applied = record.entry if record.undos else None  # a probe would find the bug cured
            record.verdict = for_installing(self._index, record.id, selection, not applied)
            if applied and applied.state == APPLIED and record.verdict.state == DUE:
                record.verdict.reason = applied.reason
        return record.verdict

    def _settle(self, record: _Record, selection: Selection) -> None:
        entry = self._verdict(record, selection)
        stands_by = entry is not None and entry.state == STANDBY
        why_off = entry.reason if entry and stands_by else None
        if record.patch and entry and entry.state in (DUE, STANDBY):
            record.patch.choice = footing.Choice(why_off, selection.is_named(record.id))
            needs = [needed.entry for needed in self._loaded(record.patch.needs)]
            unmet = [need for need in needs if need and need.state in PROBLEMS]
            blocked = unmet_need(record.id, unmet[-1]) if unmet else None
            try:
                entry = blocked or record.install(self.imports, entry.reason)
            except Exception as error:
                entry = Entry(record.id, FAILED, describe(error))
                record.verdict = Entry(record.id, OFF, why_off) if why_off else entry
        if entry and entry.state != APPLIED:
            record.uninstall()
        elif record.patch and record.patch.footing and record.undos:
            footing.installed[record.id] = record.patch
        record.entry = Entry(record.id, OFF, why_off) if why_off else entry


class Imports:
    """Which of the watched modules are running their bodies, and which have done so."""

    def __init__(self) -> None:
        self._running: set[str] = set()
        self._finished: set[str] = set()
        self.ended = 0  # bodies, whether they raised or not

    def begin(self, module: str) -> None:
        self._running.add(module)

    def end(self, module: str, imported: bool) -> None:
        self._running.discard(module)
        self.ended += 1
        (self._finished.add if imported else self._finished.discard)(module)

    def is_whole(self, module: str) -> bool:
        """Imported, and so is its package: only then are its version and its aliases final."""
        for name in {module, module.partition(".")[0]}:
            if sys.modules.get(name) is None or name in self._running:
                return False
            spec = getattr(sys.modules[name], "__spec__", None)
            if getattr(spec, "_initializing", False) and name not in self._finished:
                return False
        return True


class _Record:
    """All that is known of one patch in this process."""

    def __init__(self, patch_id: str, library: str) -> None:
        self.id, self.library = patch_id, library
        self.patch: Patch | None = None  # None: its file cannot be loaded
        self.verdict: Entry | None = None  # whether it should be installed
        self.entry: Entry | None = None  # what came of that
        self.undos: list[Undo] = []  # empty unless it is installed
        self._in_place: set[Hook] = set()
        self._guarded: dict[Hook, str | None] = {}  # with what each raised

    @property
    def hooks(self) -> list[Hook]:
        return self.patch.hooks if self.patch else []

    def forget_verdict(self) -> None:
        self.verdict = None
        if not self.undos:
            self.entry = None

    def reopen(self, module: str) -> list[Hook]:
        """A module is about to run, perhaps again. Return the hooks on it."""
        hooks = [hook for hook in self.hooks if hook.module == module]
        for hook in hooks:
            self._in_place.discard(hook)
            self._guarded.pop(hook, None)
        if (hooks or module == self.library) and not self.undos:
            self.forget_verdict()
        return hooks

    @contextlib.contextmanager
    def guard(self, hook: AroundImport) -> Iterator[None]:
        """The hook's errors fail the patch, and never the import."""
        self._guarded[hook] = None
        entered = contextlib.ExitStack()
        self._attempt(hook, lambda: entered.enter_context(hook.steps()))
        try:
            yield
        finally:
            self._attempt(hook, entered.close)

    def _attempt(self, hook: Hook, step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:
            self._guarded[hook] = describe(error)

    def install(self, imports: Imports, reason: str) -> Entry:
        """Install the hooks whose modules are in: the required ones all at once, or none."""
        hooks = [hook for hook in self.hooks if hook in self._in_place or hook.fits_versions()]
        if not hooks:
            raise TrainfixError("it has no fix for these versions")
        for guard_error in filter(None, map(self._guarded.get, hooks)):
            raise TrainfixError(guard_error)
        if not self.undos:
            for hook in hooks:
                if not hook.optional and not imports.is_whole(hook.module):
                    if not _exists(hook.module):
                        raise TrainfixError(f"the module {hook.module} does not exist")
                    return Entry(self.id, PENDING, f"{reason}; {hook.module} is not imported yet")
            if all(isinstance(hook, AroundImport) and hook not in self._guarded for hook in hooks):
                return Entry(self.id, NOT_NEEDED, f"{hooks[0].module} was imported without it")
        for hook in hooks:
            if hook not in self._in_place and imports.is_whole(hook.module):
                self.undos.append(hook.install(sys.modules[hook.module]))
                self._in_place.add(hook)
        if self.undos:
            return Entry(self.id, APPLIED, reason)
        return Entry(self.id, PENDING, f"{reason}; {hooks[0].module} is not imported yet")

    def uninstall(self) -> None:
        self._in_place.clear()
        footing.installed.pop(self.id, None)
        undos, self.undos = self.undos, []
        for undo in reversed(undos):
            try:
                undo()
            except Exception as error:
                warn(f"{self.id} could not undo one of its changes: {describe(error)}")


def _exists(module: str) -> bool:
    if module in sys.modules or locate.spec(module) is not None:
        return True
    # transformers 4 replaces itself with a copy whose spec is of no use. Imports go by `__path__`.
    package, *rest = module.split(".")
    folders = getattr(sys.modules.get(package), "__dict__", {}).get("__path__", ())
    stems = [os.path.join(folder, *rest) for folder in folders]
    return any(os.path.isdir(stem) or os.path.isfile(f"{stem}.py") for stem in stems)
