"""Try many loops on one bench, and shrink one of each kind that is of interest."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import Callable, Collection, Iterable

from tools.loops.bench import Bench
from tools.loops.jobs import changes
from tools.loops.loop import Loop
from tools.loops.shrink import shrink
from tools.loops.verdicts import VIOLATIONS, Trial


@dataclass
class Group:
    """A short loop, and the longer ones that contain it and end as it does."""

    loop: Loop
    trial: Trial
    members: list[Loop]

    def explains(self, loop: Loop, trial: Trial) -> bool:
        ours, theirs = changes(self.loop.job), changes(loop.job)
        counts = {name for name in ("ranks", "accumulation") if name in theirs}
        unusual = {operation.name for operation in self.loop.operations} - {"batch", "step"}
        return (
            trial.signature == self.trial.signature
            and all(name in counts or theirs.get(name) == value for name, value in ours.items())
            and unusual <= {operation.name for operation in loop.operations}
        )


@dataclass
class Harvest:
    pairs: collections.Counter[str] = field(default_factory=collections.Counter)
    findings: collections.Counter[str] = field(default_factory=collections.Counter)
    groups: list[Group] = field(default_factory=list)
    unsteady: list[Loop] = field(default_factory=list)  # violations that new ranks did not repeat

    def __add__(self, other: Harvest) -> Harvest:
        return Harvest(*(ours + getattr(other, name) for name, ours in vars(self).items()))

    @property
    def violations(self) -> int:
        return sum(self.findings[name] for name in VIOLATIONS)


def search(
    bench: Bench,
    loops: Iterable[Loop],
    listed: Collection[str] = VIOLATIONS,
    shrinks: int = 20,
    fresh: bool = False,
    found: Callable[[Group], None] = lambda group: None,
) -> Harvest:
    """Group the loops whose finding is `listed`, and shrink the first `shrinks` groups."""
    harvest = Harvest()
    for loop in loops:
        trial = bench.try_loop(loop, fresh)
        if trial.finding in VIOLATIONS and not fresh:
            trial = bench.try_loop(loop, fresh=True)
            if trial.finding not in VIOLATIONS:
                harvest.unsteady.append(loop)
        harvest.pairs[f"{trial.unpatched.verdict} -> {trial.patched.verdict}"] += 1
        harvest.findings[trial.finding] += 1
        if trial.finding not in listed:
            continue
        group = next((group for group in harvest.groups if group.explains(loop, trial)), None)
        if group is None:
            short = _shrunk(bench, loop, trial) if len(harvest.groups) < shrinks else (loop, trial)
            group = next((group for group in harvest.groups if group.explains(*short)), None)
            if group is None:
                group = Group(*short, members=[])
                harvest.groups.append(group)
                found(group)
        group.members.append(loop)
    return harvest


def _shrunk(bench: Bench, loop: Loop, trial: Trial) -> tuple[Loop, Trial]:
    def still_shows(candidate: Loop) -> bool:
        return bench.try_loop(candidate).signature == trial.signature

    short = shrink(loop, bench.release, still_shows)
    confirmed = bench.try_loop(short, fresh=True)
    return (short, confirmed) if confirmed.signature == trial.signature else (loop, trial)
