"""Send a rank's notes on: to the `check` command's folder here, or by `gathering` to a log."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from typing import Any

from trainfix.checking.records import Process, RankStep
from trainfix.core import locate
from trainfix.core.report import APPLIED
from trainfix.core.session import Session

FOLDER = "_TRAINFIX_CHECK_FOLDER"
COMMAND = "_TRAINFIX_CHECK_PID"  # the process that will end the job


def process_group() -> Any:
    dist = sys.modules["torch"].distributed
    return dist if dist.is_available() and dist.is_initialized() else None


class Delivery:
    needs_process_group = False

    def __init__(self, session: Session) -> None:
        self.is_exiting = False  # the process is at its exit
        self._session, self._process = session, Process()
        self._applied: list[str] = []

    def send(self, step: RankStep) -> None:
        dist, process = process_group(), self._process
        if dist is not None:
            process.rank, process.world_size = dist.get_rank(), dist.get_world_size()
        if not process.versions:
            self._note_patches()
        self._note_triggers()
        self._deliver(dataclasses.replace(process, steps=[step]))

    def close(self, trouble: str) -> None:
        """A process that took no step, such as a launcher, has nothing to say."""
        if self._process.versions or trouble:
            self._note_triggers()
            self._process.is_done, self._process.trouble = not self.is_exiting, trouble
            self._process.is_closed = True
            self._finish(self._process)

    def _deliver(self, notes: Process) -> None:
        raise NotImplementedError

    def _finish(self, notes: Process) -> None:
        raise NotImplementedError

    def _note_patches(self) -> None:
        index, report = self._session.index, self._session.status()
        imported = sorted(
            library for library in set(index.libraries.values()) if library in sys.modules
        )
        versions = locate.versions(imported)
        self._process.versions = {name: version or "unknown" for name, version in versions.items()}
        self._applied = [entry.id for entry in report if entry.state == APPLIED]
        for entry in report:
            is_imported = index.libraries[entry.id] in imported
            if is_imported and entry.state in ("off", "unverified"):
                patch = index.load(entry.id)
                if patch.affects.covers_installed():
                    self._process.unapplied[patch.id] = patch.default

    def _note_triggers(self) -> None:
        load = self._session.index.load
        self._process.triggered = [
            patch_id for patch_id in self._applied if load(patch_id).triggered
        ]


class ToFolder(Delivery):
    def __init__(self, session: Session, folder: str, command: int) -> None:
        super().__init__(session)
        self._folder, self._command = folder, command

    def _deliver(self, notes: Process) -> None:
        with open(os.path.join(self._folder, f"{os.getpid()}.jsonl"), "a") as file:
            file.write(notes.line() + "\n")

    def _finish(self, notes: Process) -> None:
        """Then wait to be ended: to go on could leave half a checkpoint behind."""
        self._deliver(notes)
        if self.is_exiting or not self._command:
            return
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        try:
            while True:
                os.kill(self._command, 0)
                time.sleep(0.5)
        except OSError:
            os._exit(1)
