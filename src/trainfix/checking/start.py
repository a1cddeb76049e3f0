"""Begin a watch once torch is imported, and pass its notes on."""

from __future__ import annotations

import atexit
import os
import sys
from typing import TYPE_CHECKING, Callable

from trainfix.checking.handle import Handle
from trainfix.core.errors import describe, warn
from trainfix.core.importhook import ImportWatcher

if TYPE_CHECKING:
    from trainfix.checking.delivery import Delivery
    from trainfix.checking.records import Event
    from trainfix.checking.watching.watch import Watch
    from trainfix.core.session import Session

LATER = (
    "deepspeed",
    "torch.distributed.fsdp.fully_sharded_data_parallel",
    "torch.distributed.fsdp.sharded_grad_scaler",
)
_running: list[Starter] = []


def start(steps: int, session: Session) -> Handle:
    """A second call while a watch is on, as under `trainfix check`, changes nothing."""
    if _running:
        return _running[0].handle
    starter = Starter(steps, session)
    _running.append(starter)
    starter.begin()
    return starter.handle


class Starter:
    def __init__(self, steps: int, session: Session) -> None:
        self._steps, self._session = steps, session
        self.handle = Handle(self._stop)
        self._imports = ImportWatcher(self._run_body)
        self._importing: set[str] = set()  # DeepSpeed is half made while it imports torch
        self._watch: Watch | None = None
        self._delivery: Delivery | None = None

    def begin(self) -> None:
        self._imports.watch(["torch", *LATER])
        if "torch" in sys.modules:
            self._watch_torch(is_late=True)

    def _run_body(self, name: str, body: Callable[[], None]) -> None:
        self._importing.add(name)
        try:
            body()
        finally:
            self._importing.discard(name)
        if name == "torch" and self._watch is None:
            self._watch_torch(is_late=False)
        elif name in LATER and self._watch is not None:
            self._watch.follow(name)

    def _watch_torch(self, is_late: bool) -> None:
        try:
            from trainfix.checking.delivery import FOLDER, ToFolder
            from trainfix.checking.gathering import ToLog
            from trainfix.checking.watching.watch import Watch

            folder = os.environ.get(FOLDER, "")
            self._delivery = delivery = (
                ToFolder(self._session, self.handle, folder)
                if folder
                else ToLog(self._session, self.handle)
            )
            watch = Watch(self._steps, self._send, self._end)
        except Exception as error:
            warn(f"the check could not start: {describe(error)}")
            self._end("")
            return
        if not _running:  # it has failed already
            return
        self._watch = watch
        atexit.register(self._at_exit)
        if delivery.needs_process_group:
            watch.end_with_process_group()
        for name in LATER:
            if name in sys.modules and name not in self._importing:
                watch.follow(name)
        if is_late:
            watch.adopt_older_objects()

    def _send(self, events: list[Event]) -> None:
        if self._delivery is not None:
            self._delivery.send(events)

    def _stop(self) -> None:
        if self._watch is not None:
            self._watch.stop()
        elif self in _running:  # torch was never imported
            self._end("")

    def _at_exit(self) -> None:
        if self._delivery is not None:
            self._delivery.is_exiting = True
        if self._watch is not None:
            self._watch.end()

    def _end(self, trouble: str) -> None:
        delivery, self._delivery, self._watch = self._delivery, None, None
        self._imports.stop()
        _running.clear()
        try:
            if delivery is not None:
                delivery.close(trouble)
                return
        except Exception as error:
            warn(f"the check could not report: {describe(error)}")
        self.handle.finish(None)
