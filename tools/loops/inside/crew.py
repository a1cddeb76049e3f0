"""Forked ranks that stay alive from one request to the next."""

from __future__ import annotations

import contextlib
import os
import time
import traceback
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Callable

from tools.loops.inside.stillness import Stillness
from trainfix.repros.kit.launchers import Launch, TorchRanks
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.kit.supervisor import Supervisor

Serve = Callable[[Any], Any]
GLANCE_SECONDS = 0.1
LONGEST_SECONDS = 300  # for a hang that keeps the CPU busy


class Crew:
    """`start(rank)` runs once in each rank, and returns what answers its requests.

    patience: the glances for which all must sleep before that counts as a hang.
    """

    def __init__(self, ranks: int, start: Callable[[Rank], Serve], patience: int = 8) -> None:
        self.served, self._patience = 0, patience
        self._children, launcher = Supervisor(), TorchRanks()
        ours, theirs = zip(*(Pipe() for _ in range(ranks)))
        self._lines: tuple[Connection, ...] = ours

        def in_fork() -> None:
            number = launcher.rank_number()
            _serve(theirs[number], Rank(number, ranks, self._children.folder), start)

        launcher.start(Launch(ranks, self._children.folder, (), in_fork), self._children)
        try:
            self._pids = self._collect(None)
            if len(self._pids) < ranks:
                raise RuntimeError(f"the ranks did not start:\n{self.output()}")
        except BaseException:
            self.end()
            raise

    def ask(self, request: object, gives_up: Callable[[Any], bool]) -> list[Any]:
        """The answers, as they came: fewer than the ranks if one died, hung or `gives_up`."""
        self.served += 1
        for line in self._lines:
            line.send(request)
        return self._collect(Stillness(self._pids, self._patience), gives_up)

    @property
    def has_lost_a_rank(self) -> bool:
        return bool(self._children.exits)

    def output(self) -> str:
        return self._children.output[-4000:]

    def end(self) -> None:
        self._children.end()

    def _collect(
        self, stillness: Stillness | None, gives_up: Callable[[Any], bool] = lambda answer: False
    ) -> list[Any]:
        answers: list[Any] = []
        waiting, deadline = list(self._lines), time.monotonic() + LONGEST_SECONDS
        while waiting and not any(map(gives_up, answers)) and time.monotonic() < deadline:
            ready = wait(waiting, GLANCE_SECONDS)
            for line in [pipe for pipe in waiting if pipe in ready]:
                waiting.remove(line)
                with contextlib.suppress(EOFError):
                    answers.append(line.recv())
            self._children.poll()
            if self._children.exits or (not ready and stillness and stillness.has_lasted()):
                break
        return answers


def _serve(line: Connection, rank: Rank, start: Callable[[Rank], Serve]) -> None:
    try:
        serve = start(rank)
        line.send(os.getpid())
        while True:
            line.send(serve(line.recv()))
    except BaseException:
        os.write(2, traceback.format_exc().encode())
