"""The state behind the public verbs: one selection, one import watcher, one installer."""

from __future__ import annotations

import _thread
import os
import sys

from trainfix.core.errors import PatchError, SettingsError, warn
from trainfix.core.importhook import ImportWatcher
from trainfix.core.index import Index
from trainfix.core.report import APPLIED, FAILED, OFF, PROBLEMS, Entry, Report
from trainfix.core.selection import Selection
from trainfix.core.settings import Settings, asks_for_plugins, log_level_in, require_release

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterable, Sequence

    from trainfix.core.installer import Installer


class Session:
    def __init__(self, index: Index | None = None) -> None:
        self.index = index or Index(plugins=False)  # they import trainfix, so they wait
        self._selection = Selection(self.index)
        self._strict = False
        self._stops_at_import = False  # strict mode has yet to be heard
        # Told the entries of the imported libraries whenever they may have changed.
        self.listener: Callable[[Settings, list[Entry]], None] = lambda settings, entries: None
        self._watcher = ImportWatcher(self._run_body)
        self._installer: Installer | None = None
        self._warned: dict[str, object] = {}
        self._lateness: dict[str, str] = {}  # by patch id
        self._renew_lock()
        if hasattr(os, "register_at_fork"):  # the thread that held it does not exist in the child
            os.register_at_fork(after_in_child=self._renew_lock)

    def start(self) -> None:
        """Activate exactly what the variables turn on."""
        settings = self._read_settings(strict=False)
        self._conclude(settings.strict, self._select(lambda _: Selection(self.index, settings)))

    @property
    def release(self) -> str | None:
        """The release whose defaults are selected, if one is named."""
        return self._selection.release

    def apply_from_outside(self, looks_ahead: bool) -> None:
        """As `apply()`, in a process that may be pip: strict mode stops only a library's import.

        looks_ahead: a patch that is known to be a problem stops it at once, all the same.
        """
        settings = self._read_settings(strict=False, may_raise=False)
        self._stops_at_import = settings.strict and not settings.disabled
        before = self._select(lambda chosen: chosen.after_apply(settings, (), (), None))
        self._conclude(settings.strict and looks_ahead, before)
        if self._stops_at_import and any(map(sys.modules.get, self._libraries_that_stop())):
            self._be_strict()

    def apply(
        self, ids: Sequence[str], skip: Sequence[str], strict: bool, defaults: str | None = None
    ) -> Report:
        release = None if defaults is None else require_release(defaults)
        settings = self._read_settings(strict)
        self.index.require([*ids, *skip])
        self._stops_at_import = False
        before = self._select(lambda chosen: chosen.after_apply(settings, ids, skip, release))
        report = self._conclude(strict or settings.strict, before)
        self._strict = self._strict or strict
        return report

    def revert(self, ids: Sequence[str]) -> Report:
        self.index.require(ids)
        self._stops_at_import = self._stops_at_import and bool(ids)
        before = self._select(lambda selection: selection.after_revert(ids))
        self._strict = self._strict and bool(ids)
        return self._conclude(False, before)

    def status(self) -> Report:
        return self._conclude(False)  # it syncs: a finder placed ahead of ours can hide an import

    def _renew_lock(self) -> None:
        self._lock = _thread.RLock()

    def _read_settings(self, strict: bool, may_raise: bool = True) -> Settings:
        level = log_level_in(os.environ)
        if level:
            from trainfix.core import log

            log.set_level(level)
        if asks_for_plugins(os.environ):
            with self._lock:
                self.index.add_plugins()
        settings = Settings(os.environ, self.index.libraries)
        is_strict = (strict or settings.strict) and not settings.disabled
        if settings.problems and is_strict and may_raise:
            raise SettingsError(" ".join(settings.problems))
        self._warn_once(settings.problems)
        return settings

    def _libraries_that_stop(self) -> set[str]:
        """A plugin that cannot be loaded is filed under `sys`."""
        return {*self.index.libraries.values()} - {"sys"} if self._stops_at_import else set()

    def _be_strict(self) -> None:
        """It raises at every import, so that code which swallows one error cannot go on."""
        if self._selection.settings.problems:
            raise SettingsError(" ".join(self._selection.settings.problems))
        self._conclude(strict=True)
        self._stops_at_import = False

    def _select(self, change: Callable[[Selection], Selection]) -> list[str]:
        """Change what is selected and watched. Return the ids that were applied before."""
        with self._lock:
            before = _applied(self._installer.entries() if self._installer else [])
            self._selection = change(self._selection)
            libraries = self._selection.libraries() | self._libraries_that_stop()
            if libraries:
                self._watcher.watch(libraries)
            else:
                self._watcher.stop()
            self._watch_imported_libraries()
        self._watcher.wait_for_other_threads()
        return before

    def _conclude(self, strict: bool, before: list[str] | None = None) -> Report:
        """Install what is due, and report. `before`: what `_select` returned."""
        with self._lock:
            selection, entries = self._selection, self._sync()
        after = _applied(entries)
        if before is not None and after != before:  # so the library was imported already
            from trainfix.core import lateness

            kept = {
                patch_id: note for patch_id, note in self._lateness.items() if patch_id in after
            }
            self._lateness = {**kept, **lateness.notes(self.index, before, after)}
        settled = {entry.id: entry for entry in entries}
        for patch_id, note in self._lateness.items():
            if patch_id in after:
                settled[patch_id].reason += f", {note}"
        for patch in map(self.index.load, after):
            if patch.bypassed:  # it has warned of that itself
                settled[patch.id] = Entry(patch.id, FAILED, patch.bypassed, patch.triggered)
        for patch_id, is_on in _overruled().items() if entries else ():
            if patch_id in settled and settled[patch_id].state in (APPLIED, OFF):
                settled[patch_id].state = APPLIED if is_on else OFF
                settled[patch_id].reason = "as in the checkpoint that this run resumed"

        def entry_of(patch_id: str) -> Entry:
            from trainfix.core.judgement import as_reported, decide

            return settled.get(patch_id) or as_reported(decide(self.index, patch_id, selection))

        report = Report(self.index, entry_of)
        self.listener(selection.settings, entries)
        looks_ahead = strict and selection.libraries()  # fail now, not at an import hours later
        self._complain(_problems(report if looks_ahead else entries), strict)
        return report

    def _run_body(self, module: str, body: Callable[[], None]) -> None:
        """Run a watched module's body, then install what was waiting for it."""
        if module in self._libraries_that_stop():
            self._be_strict()
        with self._lock:
            installer = self._watch_targets_of(module.partition(".")[0])
            guarded = installer.before_body(module, body, self._selection)
            known = {entry.id for entry in _problems(installer.entries())}
        try:
            guarded()  # with no lock held: the body may wait for another thread's import
        except BaseException:
            with self._lock:
                installer.imports.end(module, imported=False)
            raise
        with self._lock:
            installer.imports.end(module, imported=True)
            entries = self._sync()
        self.listener(self._selection.settings, entries)
        problems = [entry for entry in _problems(entries) if entry.id not in known]
        self._complain(problems, self._strict or self._selection.settings.strict)

    def _sync(self) -> list[Entry]:
        """The caller holds the lock, here and in the next two."""
        self._watch_imported_libraries()
        if self._installer is None:
            return []
        self._installer.sync(self._selection)
        return self._installer.entries()

    def _watch_imported_libraries(self) -> None:
        for library in self._selection.libraries():
            if library in sys.modules:
                self._watch_targets_of(library)

    def _watch_targets_of(self, library: str) -> Installer:
        if self._installer is None:
            from trainfix.core.installer import Installer

            self._installer = Installer(self.index)
        self._watcher.watch(self._installer.load_patches_of(library))
        return self._installer

    def _complain(self, problems: Sequence[Entry], strict: bool) -> None:
        if problems and strict:
            raise PatchError("; ".join(map(str, problems)))
        self._warn_once(map(str, problems))

    def _warn_once(self, messages: Iterable[str]) -> None:
        """Takes no lock: its caller may hold an import lock that the lock's holder waits for."""
        for message in messages:
            claim = object()
            if self._warned.setdefault(message, claim) is claim:
                warn(message)


def _overruled() -> dict[str, bool]:
    from trainfix.core import footing

    return {
        patch_id: on
        for patch_id, on in footing.overruled.copy().items()
        if patch_id in footing.installed
    }


def _applied(entries: Iterable[Entry]) -> list[str]:
    return sorted(entry.id for entry in entries if entry.state == APPLIED)


def _problems(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.state in PROBLEMS]
