"""The notes of all ranks, side by side, and the tally that a rule keeps."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field
from typing import Iterable, Iterator, Sequence

from trainfix.checking.records import Process, Share, Step, Values, Weight
from trainfix.core.finding_kinds import FindingKind

HELD, BROKEN, NOT_CHECKED = "held", "broken", "not checked"


class Copies:
    """One weight in one step, on the ranks that should agree about it."""

    def __init__(self, weight: Weight, ranks: Sequence[int]) -> None:
        self.name, self.ranks, self.is_shared = weight.name, ranks, weight.peers is not None
        self.weights: dict[int, Weight] = {}
        self.shares: list[tuple[int, Share]] = []

    @property
    def is_whole(self) -> bool:
        return set(self.weights) == set(self.ranks)


class Round:
    """One step of one model, on every rank that took it."""

    def __init__(self, steps: dict[int, Step], world: int) -> None:
        self.world = world
        self.steps, self.first = steps, next(iter(steps.values()))
        self.number, self.team = self.first.number, self.first.team
        copies: dict[tuple[str, tuple[int, ...]], Copies] = {}
        for rank, step in steps.items():
            by_name = {}
            for weight in step.weights:
                ranks = tuple(weight.peers or [rank])
                by_name[weight.name] = copies.setdefault(
                    (weight.name, ranks), Copies(weight, ranks)
                )
                by_name[weight.name].weights[rank] = weight
            for share in step.shares:
                by_name[share.name].shares.append((rank, share))
        self.copies = list(copies.values())

    @property
    def is_skipped(self) -> bool:
        return any(step.is_skipped for step in self.steps.values())

    def peer_groups(self) -> list[Sequence[int]]:
        """The ranks that train one model on different data. An expert has fewer."""
        widest = max((len(copy.ranks) for copy in self.copies), default=0)
        return list({copy.ranks: None for copy in self.copies if len(copy.ranks) == widest})


class Job:
    def __init__(self, processes: Sequence[Process]) -> None:
        self.processes = sorted(processes, key=lambda process: process.rank)
        self.world = max((process.world for process in processes), default=1)
        taken: dict[tuple[str, int], dict[int, Step]] = collections.defaultdict(dict)
        for process in self.processes:
            for step in (step for step in process.steps if not step.is_idle):
                taken[step.team, step.number][process.rank] = step
        self.rounds = [Round(steps, self.world) for steps in taken.values()]

    def teams(self) -> list[list[Round]]:
        """Each model's steps, without the skipped ones."""
        teams = collections.defaultdict(list)
        for current in self.rounds:
            if not current.is_skipped:
                teams[current.team].append(current)
        return list(teams.values())


@dataclass
class Finding:
    rule: str
    kind: FindingKind
    what: str
    cause: str
    step: int  # the first
    weights: list[str] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    patches: list[str] = field(default_factory=list)


class Rule:
    def __init__(self, name: str) -> None:
        self.name = name
        self.findings: dict[FindingKind, Finding] = {}
        self.passed: list[str] = []  # what was seen to hold
        self.unchecked: list[str] = []  # why the rest was not

    def holds(self, what: str) -> None:
        self.passed += [] if what in self.passed else [what]

    def cannot_tell(self, why: str) -> None:
        self.unchecked += [] if why in self.unchecked else [why]

    def breaks(
        self,
        kind: FindingKind,
        what: str,
        cause: str,
        step: int,
        ranks: Iterable[int],
        weights: Iterable[str] = (),
    ) -> None:
        """The first of a kind gives the words, and later ones add their weights and ranks."""
        found = self.findings.setdefault(kind, Finding(self.name, kind, what, cause, step))
        found.ranks = sorted({*found.ranks, *ranks})
        found.weights = list(dict.fromkeys([*found.weights, *weights]))

    @property
    def state(self) -> str:
        return BROKEN if self.findings else HELD if self.passed else NOT_CHECKED


def norm(values: Iterable[float]) -> float:
    return math.sqrt(sum(value * value for value in values))


def is_finite(*lists: Values | None) -> bool:
    return all(math.isfinite(value) for values in lists for value in values or ())


def is_near(value: float, wanted: float, tolerance: float = 0.02) -> bool:
    return abs(value - wanted) <= tolerance * abs(wanted)


def habitual(found: Sequence[Round], among: Sequence[Round]) -> Iterator[Round]:
    """Those of `found`, if they are most steps: a short last batch or a bad one is no fault."""
    return iter(found if 2 * len(found) > len(among) else ())
