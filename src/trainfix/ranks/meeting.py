"""Reach one verdict on every rank, through the process group's key-value store.

A collective would need a device under NCCL, and one that times out ruins the group. Only
`add` reads a store without blocking in every torch release, so flags are counters.

The store may outlive a restart, with whatever the dead ranks left in it, and nodes do not agree
on how many restarts there were. So rank 0 opens a new round for each meeting, the others join
every round that is open, and only rank 0 can find that all is well.
"""

from __future__ import annotations

import contextlib
import json
import time
from typing import Any, Callable, Mapping, Sequence

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2  # for rank 0 to judge a round that filled at the last moment
_PARTING_SECONDS = 10
_ROUNDS = "trainfix/rounds"

Judge = Callable[[Mapping[int, Any]], str]
Blame = Callable[[Sequence[int]], str]


class Meeting:
    def __init__(self, store: Any, rank: int, world_size: int) -> None:
        self._store, self._rank, self._world_size = store, rank, world_size
        self._round: _Round | None = None  # the last that this rank joined

    def hold(self, mine: object, judge: Judge, blame: Blame, timeout: float) -> str:
        """What `judge` says of all the values, or `blame` of the absent. "" means all is well."""
        if self._rank == 0:
            self._lead(mine, judge, blame, timeout)
        else:
            self._follow(mine, blame, timeout)
        held = self._round
        if held is None:
            return blame([0])
        if not _wait(held.is_closed, max(timeout, _PARTING_SECONDS)):
            return blame([0])  # whoever took on the verdict has stopped
        verdict = str(held.get("verdict"))
        # Rank 0 may host the store, and a launcher kills every rank once one has failed.
        with contextlib.suppress(RuntimeError):
            held.add("informed")
            if verdict or self._rank == 0:
                _wait(lambda: held.add("informed", 0) >= held.add("arrived", 0), _PARTING_SECONDS)
        return verdict

    def _lead(self, mine: object, judge: Judge, blame: Blame, timeout: float) -> None:
        held = self._join(_Round(self._store, self._store.add(_ROUNDS, 1)), mine)
        _wait(lambda: self._is_full(held) or held.is_closed(), timeout)
        absent = self._absent(held)
        if absent:
            held.close(lambda: blame(absent))
        else:
            ranks = range(self._world_size)
            held.close(lambda: judge({rank: held.get(str(rank)) for rank in ranks}))

    def _follow(self, mine: object, blame: Blame, timeout: float) -> None:
        def has_verdict() -> bool:
            # In this order: a round is closed before the next is opened.
            newest = _Round(self._store, self._store.add(_ROUNDS, 0))
            if self._round is not None and self._round.is_closed():
                return True
            joined = self._round is not None and self._round.number == newest.number
            if newest.number and not joined and not newest.is_closed():
                self._join(newest, mine)
            return False

        if _wait(has_verdict, timeout) or self._round is None:
            return
        if not (self._is_full(self._round) and _wait(has_verdict, _GRACE_SECONDS)):
            absent = self._absent(self._round) or [0]  # a full round is then a dead rank 0's
            self._round.close(lambda: blame(absent))

    def _join(self, opened: _Round, mine: object) -> _Round:
        self._round = opened
        opened.put(str(self._rank), mine)
        opened.add("arrived")
        return opened

    def _is_full(self, held: _Round) -> bool:
        return held.add("arrived", 0) >= self._world_size

    def _absent(self, held: _Round) -> list[int]:
        return [rank for rank in range(self._world_size) if not held.has(str(rank))]


class _Round:
    def __init__(self, store: Any, number: int) -> None:
        self._store, self.number, self._prefix = store, number, f"trainfix/round/{number}/"

    def close(self, verdict: Callable[[], str]) -> None:
        """Only the first to try does."""
        if self.add("judges") == 1:
            self.put("verdict", verdict())

    def is_closed(self) -> bool:
        return self.has("verdict")

    def add(self, counter: str, amount: int = 1) -> int:
        return int(self._store.add(self._prefix + counter, amount))

    def put(self, key: str, value: object) -> None:
        self._store.set(self._prefix + key, json.dumps(value))
        self.add(f"{key}/ready")

    def has(self, key: str) -> bool:
        return self.add(f"{key}/ready", 0) > 0

    def get(self, key: str) -> Any:
        return json.loads(self._store.get(self._prefix + key))


def _wait(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
