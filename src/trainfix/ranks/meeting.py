"""Reach one verdict on every rank, through the process group's key-value store.

A collective would need a device under NCCL, and one that times out ruins the group. Only
`add` reads a store without blocking in every torch release, so flags are counters.
"""

from __future__ import annotations

import contextlib
import json
import time
from typing import Any, Callable, Mapping

_POLL_SECONDS = 0.05
_PARTING_SECONDS = 10

Judge = Callable[[Mapping[int, Any]], str]


class Meeting:
    """Each rank's nth meeting is with the nth of the others."""

    def __init__(self, store: Any, rank: int, world_size: int) -> None:
        self._store, self._rank, self._world_size = store, rank, world_size
        self._prefix = ""

    def hold(self, mine: object, judge: Judge, timeout: float) -> str:
        """The last to arrive, or the first to time out, judges for all. "" means all is well."""
        self._prefix = f"trainfix/{self._store.add(f'trainfix/calls/{self._rank}', 1)}/"
        self._put(str(self._rank), mine)
        last = self._add("arrived") == self._world_size
        if last or not self._wait(lambda: self._has("verdict"), timeout):
            if self._add("judges") == 1:
                present = filter(lambda rank: self._has(str(rank)), range(self._world_size))
                self._put("verdict", judge({rank: self._get(str(rank)) for rank in present}))
            elif not self._wait(lambda: self._has("verdict"), max(timeout, _PARTING_SECONDS)):
                return "check_ranks() timed out: the rank that was comparing the others has stopped"
        verdict = str(self._get("verdict"))
        # Rank 0 may host the store, and a launcher kills every rank once one has failed.
        with contextlib.suppress(RuntimeError):
            self._add("informed")
            if verdict or self._rank == 0:
                self._wait(self._all_informed, _PARTING_SECONDS)
        return verdict

    def _all_informed(self) -> bool:
        return self._add("informed", 0) >= self._add("arrived", 0)

    def _add(self, counter: str, amount: int = 1) -> int:
        return int(self._store.add(self._prefix + counter, amount))

    def _put(self, key: str, value: object) -> None:
        self._store.set(self._prefix + key, json.dumps(value))
        self._add(f"{key}/ready")

    def _has(self, key: str) -> bool:
        return self._add(f"{key}/ready", 0) > 0

    def _get(self, key: str) -> Any:
        return json.loads(self._store.get(self._prefix + key))

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True
