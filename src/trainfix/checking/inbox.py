"""Read the notes that ranks append to their files in one folder."""

from __future__ import annotations

from pathlib import Path

from trainfix.checking.events import Process


class Inbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[Path, Process] = {}
        self._done_bytes: dict[Path, int] = {}

    def read(self) -> bool:
        """Whether there was news."""
        has_news = False
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                file.seek(self._done_bytes.get(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):  # its rank is still writing it
                        break
                    self._processes.setdefault(path, Process()).add(line)
                    self._done_bytes[path] = self._done_bytes.get(path, 0) + len(line)
                    has_news = True
        return has_news

    @property
    def processes(self) -> list[Process]:
        """One for each rank. Of programs that run one after another, the one that got furthest."""
        in_order = sorted(
            self._processes.values(), key=lambda process: (process.is_done, len(process.steps))
        )
        return list(
            {
                process.rank: process
                for process in in_order
                if process.world_size == in_order[-1].world_size
            }.values()
        )

    @property
    def steps(self) -> int:
        taken = (step for process in self.processes for step in process.steps if not step.is_idle)
        return max((step.number for step in taken), default=0)
