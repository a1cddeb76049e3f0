"""What a reproducer file declares: cases that return only if their result is right."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, Callable, NamedTuple, TypeVar

from trainfix.core.gate import Gate, releases
from trainfix.repros.kit import gpus
from trainfix.repros.kit.launchers import Launcher, TorchRanks
from trainfix.repros.kit.supervisor import tell

__all__ = ["CannotRun", "Rank", "Reproducer", "Wrong", "releases", "require"]


class Wrong(Exception):
    """The code under test finished, with a result that differs from the reference."""


class CannotRun(Exception):
    """This machine lacks something that the case needs. The message says what."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


class Rank(NamedTuple):
    number: int
    world_size: int
    scratch: Path  # shared by the case's ranks, and removed afterwards

    @property
    def device(self) -> str:
        """For torch: a GPU of its own where each rank can have one, and else the CPU."""
        return f"cuda:{self.number}" if gpus.count() >= self.world_size else "cpu"

    def must_end_within(self, seconds: float) -> None:
        """From now on: shortens the wait for a hang, without hurrying a slow start-up."""
        tell(self.scratch, deadline=time.time() + seconds)


_Body = TypeVar("_Body", bound=Callable[[Rank], Any])


class Case(NamedTuple):
    name: str
    body: Callable[[Rank], Any]
    ranks: int
    seconds: float
    healthy: bool
    gpus: int | None


class Reproducer:
    """`prepare` runs once in each fresh process, before any case: slow imports go there."""

    def __init__(
        self, prepare: Callable[[], object] | None = None, launcher: Launcher | None = None
    ) -> None:
        self.prepare = prepare or (lambda: None)
        self.launcher = launcher or TorchRanks()
        self.cases: dict[str, Case] = {}

    def case(
        self,
        name: str,
        *,
        ranks: int = 1,
        gpus: int | None = None,
        seconds: float = 120,
        healthy: bool = False,
        when: Gate | None = None,
    ) -> Callable[[_Body], _Body]:
        """Declare `body(rank)` as a case.

        gpus: it sees that many, and is left out on a machine with fewer. By default it sees up to
            one for each rank.
        seconds: after this long it counts as hung.
        healthy: it never meets the bug. It returns a digest of its result, as JSON, which must
            be the same with the patch and without.
        when: the releases that have the feature it uses.
        """

        def register(body: _Body) -> _Body:
            if name in self.cases:
                raise ValueError(f"two cases are named {name!r}")
            if when is None or when.covers_installed():
                self.cases[name] = Case(name, body, ranks, seconds, healthy, gpus)
            return body

        return register
