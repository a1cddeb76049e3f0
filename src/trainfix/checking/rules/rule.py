"""What one rule has found: what held, what broke, and what it could not check."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterable

from trainfix.core.finding_kinds import FindingKind

HELD, BROKEN, NOT_CHECKED = "held", "broken", "not checked"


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
