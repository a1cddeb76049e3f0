"""A library's grid: every case without trainfix, and with its defaults.

`tools/grid/<name>/suite.py` holds a `SUITE`. Its `cases` module is a reproducer that is imported
in the stack under test. Each case compares with plain PyTorch, and returns a digest of its result.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from tools.evidence.releases import releases_of
from tools.grid.running import Stopped
from tools.stacks.environment import Environment
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import (
    CANNOT_RUN,
    CRASH,
    HANG,
    RIGHT,
    SILENT,
    START_UP,
    Outcome,
    Run,
)

MODES = ("unpatched", "defaults")
CLAIM = "corrected this run"


@dataclass(frozen=True)
class Exemption:
    """Cases that still crash, or are refused. None may be silent."""

    fault: str  # its id
    case: str  # a regular expression that is found in their names
    since: str = "0"
    fixed: str = "9999"

    def covers(self, release: str, case: str) -> bool:
        inside = Version(self.since) <= Version(release) < Version(self.fixed)
        return inside and re.search(self.case, case) is not None


@dataclass(frozen=True)
class Suite:
    library: str
    cases: str  # the reproducer's module
    since: str  # by default it runs on the last release of each minor from this one on
    exemptions: Sequence[Exemption] = ()
    beside: Callable[[Version], Sequence[str]] = lambda release: ()  # pins, or a stand-in
    variables: Mapping[str, str] = field(default_factory=dict)
    # By patch: cases that meet its bug and end right all the same, with other last bits.
    hidden: Mapping[str, str] = field(default_factory=dict)
    usual: Sequence[str] = ()  # the releases to run by default, in place of every minor
    may_leave_out: bool = False  # the cases that cannot run even in plain PyTorch

    def releases(self) -> list[str]:
        every = map(Version, releases_of(self.library).runnable)
        last = {
            version.release[:2]: str(version) for version in every if version >= Version(self.since)
        }
        return list(self.usual or last.values())

    def environment(self, release: str) -> Environment:
        return releases_of(self.library).environment(release, *self.beside(Version(release)))

    def run_every_mode(
        self, release: str, seed: int = 0, only: str = "", every: int = 1
    ) -> list[Run]:
        """only: a regular expression for the cases' names. every: take each n-th of those."""
        where = self.environment(release)
        chosen = {"GRID_SEED": str(seed), "GRID_ONLY": only, "GRID_EVERY": str(every)}
        env = where.variables(**chosen, **self.variables)
        run = functools.partial(runner.run, self.cases, python=where.python, env=env)
        unpatched, able = run(), None
        if self.may_leave_out:
            unpatched = [outcome for outcome in unpatched if outcome.verdict != CANNOT_RUN]
            able = [outcome.case for outcome in unpatched]
        defaults = run(defaults=True, cases=able)
        for outcome in defaults:
            if outcome.case == START_UP:
                raise Stopped(f"the grid could not start on {where}:\n{outcome.output}")
        if not defaults:
            raise Stopped(f"no case on {release} matches {only!r}")
        return [unpatched, defaults]

    def findings(self, release: str, runs: Sequence[Run]) -> Iterator[tuple[str, Outcome]]:
        """For one run of each mode. A finding in capitals fails the grid."""
        unpatched = {outcome.case: outcome for outcome in runs[0]}
        for default in runs[1]:
            before = unpatched.get(default.case)
            if before is not None and before.verdict == RIGHT:
                if default.verdict == RIGHT and self._hides_its_bug(default):
                    yield "hidden", default
                elif default.verdict != RIGHT or default.results != before.results:
                    yield "HARMED", default
                elif CLAIM in default.output:
                    yield "FALSELY CLAIMED", default
            if default.verdict == SILENT:
                has_failed = before is None or before.verdict in (CRASH, HANG)
                yield "SILENCED" if has_failed else "WRONG", default
            elif default.verdict != RIGHT:
                is_listed = any(
                    exemption.covers(release, default.case) for exemption in self.exemptions
                )
                yield "listed" if is_listed else "FAILED", default

    def _hides_its_bug(self, outcome: Outcome) -> bool:
        names = [self.hidden.get(patch_id) for patch_id in outcome.triggered]
        return bool(names) and all(name and re.search(name, outcome.case) for name in names)


def of_its_day(pins: Mapping[str, Sequence[str]], release: Version) -> Sequence[str]:
    """Of rows in the order of their first releases, the one for `release`."""
    since = [pin for pin in pins if Version(pin) <= release] or list(pins)[:1]
    return pins[since[-1]]


def suites() -> dict[str, Suite]:
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name for module in found if module.ispkg]
    return {name: importlib.import_module(f"tools.grid.{name}.suite").SUITE for name in names}
