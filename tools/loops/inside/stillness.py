"""Tell a hang from a busy machine: a rank that only waits for a core is runnable, not asleep."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

ASLEEP = "S"


class Thread(NamedTuple):
    is_main: bool
    state: str
    ticks: int  # of CPU time


class Stillness:
    def __init__(self, pids: Sequence[int], glances: int) -> None:
        self._pids, self._glances = pids, glances
        self._progress: list[int] = []
        self._still = 0

    def has_lasted(self) -> bool:
        """Take one more glance. Gloo's own threads wake now and then even in a hang."""
        threads = [thread for pid in self._pids for thread in _threads(pid)]
        mains = [thread for thread in threads if thread.is_main]
        progress = [thread.ticks for thread in mains]
        if progress != self._progress or any(thread.state != ASLEEP for thread in mains):
            self._progress, self._still = progress, 0
        elif all(thread.state == ASLEEP for thread in threads):
            self._still += 1
        return self._still >= self._glances


def _threads(pid: int) -> Iterator[Thread]:
    """Those of a process and of its descendants. Any of them may end while it is read."""
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                state, *fields = (task / "stat").read_text().rpartition(")")[2].split()
                if state != "Z":
                    yield Thread(task.name == str(pid), state, int(fields[10]) + int(fields[11]))
                for child in (task / "children").read_text().split():
                    yield from _threads(int(child))
