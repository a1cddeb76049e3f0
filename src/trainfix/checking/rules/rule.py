"""What one rule has found: what held, what broke, and what it could not check."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable

from trainfix.checking.kinds import Kind
from trainfix.checking.rules.trace import JobTrace

HELD, BROKEN, NOT_CHECKED = "held", "broken", "not checked"
ERROR, WARNING = "error", "warning"  # a rule with warnings alone has the second as its state
SMALL = 0.01


@dataclass
class Finding:
    rule: str
    kind: Kind
    what: str
    cause: str
    step: int  # the first
    weights: list[str] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    patches: list[str] = field(default_factory=list)
    level: str = WARNING
    size: float | None = None  # how far off, as a fraction; the largest that was seen

    def fails(self, strict: bool) -> bool:
        return strict or self.level == ERROR

    def as_json(self) -> dict[str, Any]:
        return {"id": str(self.kind), **vars(self), "kind": str(self.kind)}


class Rule:
    def __init__(self, name: str) -> None:
        self.name = name
        self.findings: dict[Kind, Finding] = {}
        self.passed: list[str] = []  # what was seen to hold
        self.unchecked: list[str] = []  # why the rest was not

    def holds(self, what: str) -> None:
        self.passed += [] if what in self.passed else [what]

    def cannot_tell(self, why: str) -> None:
        self.unchecked += [] if why in self.unchecked else [why]

    def breaks(
        self,
        kind: Kind,
        what: str,
        cause: str,
        step: int,
        ranks: Iterable[int],
        weights: Iterable[str] = (),
        size: float | None = None,
        is_sure: bool = True,
    ) -> None:
        """The first of a kind gives the words, and later ones add their weights and ranks.

        It is an error unless it is small, or may be meant.
        """
        found = self.findings.setdefault(kind, Finding(self.name, kind, what, cause, step))
        found.ranks = sorted({*found.ranks, *ranks})
        found.weights = list(dict.fromkeys([*found.weights, *weights]))
        if is_sure and not (size is not None and size < SMALL):
            found.level = ERROR
        if size is not None and math.isfinite(size):
            found.size = max(size, found.size or 0.0)

    def ignore(self, kind: Kind) -> None:
        """The rule has not held for that."""
        del self.findings[kind]
        self.passed = []
        self.unchecked.insert(0, f"{kind} was found, and is ignored")

    @property
    def state(self) -> str:
        if self.findings:
            return (
                BROKEN if any(found.fails(False) for found in self.findings.values()) else WARNING
            )
        return HELD if self.passed else NOT_CHECKED


Judge = Callable[[JobTrace, Rule], None]
JUDGES: dict[str, tuple[int, Judge]] = {}


def judges(name: str, place: int) -> Callable[[Judge], Judge]:
    """Register a rule. The report lists the rules by their `place`."""

    def register(judge: Judge) -> Judge:
        JUDGES[name] = (place, judge)
        return judge

    return register
