"""Where the ranks of a group post their latest collectives: in the process group's store.

Each rank reads only the next one's. If the ranks differ at all, one differs from its next.
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
import weakref
import zlib
from typing import Any, Callable, Iterator

from trainfix.patches._rank_guard.difference import History

PATIENCE = 30.0  # seconds to wait for the next rank, before going on without its answer
STALL = 1.0  # seconds without a collective, after which a rank may be stuck in one


class Board:
    """A store that fails is only a board with nothing on it."""

    def __init__(self, store: Any, ranks: tuple[int, ...], rank: int) -> None:
        self._store, self._rank = store, rank
        self._next = ranks[(ranks.index(rank) + 1) % len(ranks)]
        self._prefix = f"trainfix/collectives/{zlib.crc32(repr(ranks).encode())}"
        self._posted, self._given_up_at = 0, -1
        self._posting = threading.Lock()
        with contextlib.suppress(RuntimeError):  # the store may outlive a restart of the ranks
            self._prefix += f"/{store.add(f'{self._prefix}/starts/{rank}', 1)}"

    def post(self, history: History) -> None:
        with self._posting, contextlib.suppress(RuntimeError):
            if history.length > self._posted:
                self._write(self._rank, history, history.length - self._posted)
                self._posted = history.length

    def posts_of_next(self, length: int) -> Iterator[History]:
        """Its posts, until it has come as far as this rank."""
        deadline, pause, seen = time.monotonic() + PATIENCE, 0.0002, 0
        with contextlib.suppress(RuntimeError):
            while seen < length:
                now = self._count(self._next)
                if now > seen:
                    seen = now
                    yield History(*self._read(self._next))
                elif seen == self._given_up_at or time.monotonic() > deadline:
                    self._given_up_at = seen
                    return
                else:
                    time.sleep(pause)
                    pause = min(pause * 1.5, 0.05)

    def latest_of_next(self) -> History | None:
        with contextlib.suppress(RuntimeError):
            if self._count(self._next):
                return History(*self._read(self._next))
        return None

    def post_difference(self, difference: str) -> None:
        with contextlib.suppress(RuntimeError):
            self._write("difference", difference, 1)
        time.sleep(STALL)  # the store may end with this process, and the others have yet to read

    def posted_difference(self) -> str | None:
        with contextlib.suppress(RuntimeError):
            if self._count("difference"):
                return str(self._read("difference"))
        return None

    # To read a key that is absent blocks, and to read a counter does not.
    def _count(self, key: object) -> int:
        return int(self._store.add(f"{self._prefix}/{key}/count", 0))

    def _read(self, key: object) -> Any:
        return json.loads(self._store.get(f"{self._prefix}/{key}"))

    def _write(self, key: object, value: object, advance: int) -> None:
        self._store.set(f"{self._prefix}/{key}", json.dumps(value))
        self._store.add(f"{self._prefix}/{key}/count", advance)


def keep_calling(method: Callable[[], None]) -> None:
    """From a thread, as the caller's may be stuck, and until the method's object is gone."""
    alive, stop = weakref.WeakMethod(method), threading.Event()

    def watch() -> None:
        while not stop.wait(STALL):
            (alive() or stop.set)()

    def end() -> None:  # also at exit: a daemon thread that is inside the store then would abort
        stop.set()
        if thread is not threading.current_thread():
            thread.join(STALL)

    thread = threading.Thread(target=watch, name="trainfix-rank-guard", daemon=True)
    thread.start()
    weakref.finalize(method.__self__, end)  # type: ignore[attr-defined]
