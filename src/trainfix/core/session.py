"""The state behind the public verbs: one selection, one import watcher, one installer."""

from __future__ import annotations

import _thread
import os
import sys

from trainfix.core.errors import PatchError, SettingsError, warn
from trainfix.core.importhook import ImportWatcher
from trainfix.core.index import Index
from trainfix.core.report import APPLIED, PROBLEMS, Entry, Report
from trainfix.core.selection import Selection
from trainfix.core.settings import Settings, asks_for_plugins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterable, Sequence

    from trainfix.core.installer import Installer


class Session:
    def __init__(self, index: Index | None = None) -> None:
        self.index = index or Index(plugins=False)  # they import trainfix, so they wait
        self._selection = Selection(self.index)
        self._strict = False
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
        self._select(lambda _: Selection(self.index, settings))
        self._conclude(settings.strict)

    def apply(self, ids: Sequence[str], skip: Sequence[str], strict: bool) -> Report:
        settings = self._read_settings(strict)
        self.index.require([*ids, *skip])
        self._select(lambda selection: selection.after_apply(settings, ids, skip))
        report = self._conclude(strict or settings.strict)
        self._strict = self._strict or strict
        return report

    def revert(self, ids: Sequence[str]) -> Report:
        self.index.require(ids)
        self._select(lambda selection: selection.after_revert(ids))
        self._strict = self._strict and bool(ids)
        return self._conclude(strict=False)

    def status(self) -> Report:
        self._sync()  # a finder placed ahead of ours can hide an import
        return self._conclude(strict=False)

    def _renew_lock(self) -> None:
        self._lock = _thread.RLock()

    def _read_settings(self, strict: bool) -> Settings:
        if asks_for_plugins(os.environ):
            with self._lock:
                self.index.add_plugins()
        settings = Settings(os.environ, self.index.libraries)
        if settings.problems and (strict or settings.strict) and not settings.disabled:
            raise SettingsError(" ".join(settings.problems))
        self._warn_once(settings.problems)
        return settings

    def _select(self, change: Callable[[Selection], Selection]) -> None:
        with self._lock:
            before = self._applied()
            self._selection = change(self._selection)
            libraries = self._selection.libraries()
            if libraries:
                self._watcher.watch(libraries)
            else:
                self._watcher.stop()
            for library in _imported(libraries):
                self._wake(library)
        self._watcher.wait_for_other_threads()
        self._sync()
        after = self._applied()
        if after != before:  # so the library was imported already
            from trainfix.core import lateness

            kept = {one: note for one, note in self._lateness.items() if one in after}
            self._lateness = {**kept, **lateness.notes(self.index, before, after)}

    def _applied(self) -> list[str]:
        with self._lock:
            entries = self._installer.entries() if self._installer else {}
        return sorted(entry.id for entry in entries.values() if entry.state == APPLIED)

    def _wake(self, library: str) -> Installer:
        """Load the library's patches, and watch the modules that they act on."""
        if self._installer is None:
            from trainfix.core.installer import Installer

            self._installer = Installer(self.index)
        self._watcher.watch(self._installer.wake(library))
        return self._installer

    def _sync(self) -> None:
        with self._lock:
            for library in _imported(self._selection.libraries()):
                self._wake(library)
            if self._installer is not None:
                self._installer.sync(self._selection)

    def _run_body(self, module: str, body: Callable[[], None]) -> None:
        """Run a watched module's body, then install what was waiting for it."""
        with self._lock:
            installer = self._wake(module.partition(".")[0])
            known = installer.before_body(module)
            guards = installer.guards(module, self._selection)
        try:
            with guards:  # with no lock held: the body may wait for another thread's import
                body()
        except BaseException:
            with self._lock:
                installer.after_body(module, imported=False)
            raise
        with self._lock:
            installer.after_body(module, imported=True)
            self._sync()
            problems = [entry for entry in installer.problems() if entry.id not in known]
        self._complain(problems, self._strict or self._selection.settings.strict)

    def _conclude(self, strict: bool) -> Report:
        with self._lock:
            selection, installer = self._selection, self._installer
            settled = installer.entries() if installer else {}
            problems = installer.problems() if installer else []
        for patch_id, note in self._lateness.items():
            if patch_id in settled:
                settled[patch_id].reason += f", {note}"

        def entry_of(patch_id: str) -> Entry:
            from trainfix.core.judgement import forecast

            return settled.get(patch_id) or forecast(self.index, patch_id, selection)

        report = Report(self.index, entry_of)
        if strict and selection.libraries():  # fail now, not at an import hours later
            problems = [entry for entry in report if entry.state in PROBLEMS]
        self._complain(problems, strict)
        return report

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


def _imported(libraries: Iterable[str]) -> list[str]:
    return [library for library in libraries if library in sys.modules]
