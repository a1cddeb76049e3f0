"""In a run that goes on, rank 0 gathers the notes through the process group's store and logs.

No rank waits for another: each leaves its notes, and a thread of rank 0 picks them up.
"""

from __future__ import annotations

import atexit
import logging
import threading
import time
import zlib
from typing import Any

from trainfix.checking import wording
from trainfix.checking.delivery import Delivery, process_group
from trainfix.checking.events import Process
from trainfix.checking.handle import Handle
from trainfix.checking.verdict import judge
from trainfix.core.errors import describe, warn
from trainfix.core.session import Session

MOST_RANKS = 256  # beyond that, rank 0 judges its own notes alone
WAIT_SECONDS, EXIT_SECONDS = 300, 10
_CHUNK = 2**20  # a store refuses a large value


class ToLog(Delivery):
    needs_process_group = True

    def __init__(self, session: Session, handle: Handle) -> None:
        super().__init__(session, handle)
        self._lines: list[str] = []
        self._store: Any = None
        self._deadline = 0.0

    def _deliver(self, notes: Process) -> None:
        dist = process_group()
        if self._store is None and 1 < notes.world_size <= MOST_RANKS and dist is not None:
            self._store = dist.distributed_c10d._get_default_store()
        self._lines.append(notes.line())

    def _finish(self, notes: Process) -> None:
        self._deliver(notes)
        if notes.rank:
            if self._store is not None:
                self._leave_notes(notes.rank)
            self._handle.finish(None)
        elif self._store is None:
            self._report(notes.world_size)
        else:
            self._deadline = time.monotonic() + WAIT_SECONDS
            self._thread = threading.Thread(
                target=self._report, args=[notes.world_size], daemon=True
            )
            self._thread.start()
            if self.is_exiting:
                self._wait_briefly()
            else:
                atexit.register(self._wait_briefly)

    def _wait_briefly(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + EXIT_SECONDS)
        self._thread.join()

    def _leave_notes(self, rank: int) -> None:
        packed = zlib.compress("\n".join(self._lines).encode(), 1)
        chunks = [packed[at : at + _CHUNK] for at in range(0, len(packed), _CHUNK)]
        for number, chunk in enumerate(chunks):
            self._store.set(f"trainfix/check/{rank}/{number}", chunk)
        self._store.add(f"trainfix/check/{rank}", len(chunks))

    def _pick_up(self, rank: int) -> list[str] | None:
        """Taking the count back leaves nothing for a restarted job to find."""
        count = self._store.add(f"trainfix/check/{rank}", 0)
        if not count:
            return None
        chunks = [self._store.get(f"trainfix/check/{rank}/{number}") for number in range(count)]
        self._store.add(f"trainfix/check/{rank}", -count)
        return zlib.decompress(b"".join(chunks)).decode().split("\n")

    def _report(self, world_size: int) -> None:
        report = None
        try:
            processes = [_process_of(text) for text in self._gather(world_size)]
            verdict = judge(processes)
            logging.getLogger("trainfix").warning("%s", "\n".join(wording.lines_of(verdict)))
            report = verdict.as_json()
        except Exception as error:
            warn(f"the check could not report: {describe(error)}")
        self._store, self._lines = None, []
        self._handle.finish(report)

    def _gather(self, world_size: int) -> list[list[str]]:
        gathered = {0: self._lines}
        try:
            while self._store is not None and time.monotonic() < self._deadline:
                for rank in set(range(world_size)) - set(gathered):
                    lines = self._pick_up(rank)
                    gathered.update({rank: lines} if lines else {})
                if len(gathered) == world_size:
                    break
                time.sleep(0.1)
        except RuntimeError:  # the store has gone, and the report names the ranks that it lacks
            pass
        return list(gathered.values())


def _process_of(lines: list[str]) -> Process:
    process = Process()
    for line in lines:
        process.add(line)
    return process
