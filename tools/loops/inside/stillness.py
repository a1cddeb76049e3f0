"""Tell a hang from a busy machine: a rank that only waits for a core is runnable, not asleep."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Sequence

GLANCES = 8  # at which no thread could run, since a main thread last used the CPU


class Stillness:
    def __init__(self, pids: Sequence[int]) -> None:
        self._pids = pids
        self._progress: list[list[str]] = []
        self._still = 0

    def has_lasted(self) -> bool:
        """Take one more glance. Gloo's own threads wake now and then even in a hang."""
        threads = {}
        for pid in self._pids:
            for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
                with contextlib.suppress(OSError):  # a thread may end at any time
                    threads[int(stat.parent.name)] = stat.read_text().rpartition(")")[2].split()
        mains = [threads[pid] for pid in self._pids if pid in threads]
        progress = [fields[11:13] for fields in mains]  # clock ticks in user and kernel mode
        if progress != self._progress or any(fields[0] != "S" for fields in mains):
            self._progress, self._still = progress, 0
        elif all(fields[0] == "S" for fields in threads.values()):
            self._still += 1
        return self._still >= GLANCES
