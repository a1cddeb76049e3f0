"""A library's grid: every case without trainfix, and with its defaults.

`tools/grid/<name>/suite.py` holds a `SUITE`. Its `cases` module is a reproducer that is imported
in the stack under test. Each case compares with plain PyTorch, and returns a digest of its result.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from tools.evidence.code import INDEX
from tools.evidence.releases import distribution, releases_of
from tools.stacks.environment import GPUS, Environment
from trainfix.core.bug import Bug
from trainfix.core.faults import known_faults
from trainfix.repros.kit import judge, runner
from trainfix.repros.kit.judge import Effect
from trainfix.repros.kit.outcome import (
    CANNOT_RUN,
    START_UP,
    Outcome,
    Run,
)

MODES = ("unpatched", "defaults")
_HIDDEN = (Effect.OTHER_BITS, Effect.FALSE_CLAIM)
_FAILS_BOTH_WAYS = (Effect.REFUSED, Effect.SAME_FAILURE, Effect.OTHER_FAILURE)


class Stopped(Exception):
    """The process that runs the cases could not start, or has none to run."""


class Remark(NamedTuple):
    """About one case of a grid."""

    kind: str
    outcome: Outcome
    fails: bool = True


@dataclass(frozen=True)
class Exemption:
    """Cases that still crash, or are refused, where a declared bug is. None may be silent."""

    bug: str  # the id of a fault, or of the patch that refuses them
    case: str  # a regular expression that is found in their names

    @functools.cached_property
    def _declared(self) -> Bug:
        return next((f for f in known_faults() if f.id == self.bug), None) or INDEX.load(self.bug)

    def concerns(self, where: Environment, outcome: Outcome) -> bool:
        gate = self._declared.affects
        versions = {name: where.version(distribution(name)) for name in gate.packages}
        return gate.covers(versions) and re.search(self.case, outcome.case) is not None

    def explains(self, outcome: Outcome) -> bool:
        """Only that bug's own error, and not any failure of those cases."""
        if outcome.is_refusal:
            return self.bug in outcome.triggered
        return any(error in outcome.detail + outcome.output for error in self._declared.errors)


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

    def on_gpus(self) -> Suite:
        return replace(self, beside=lambda release: (*self.beside(release), GPUS))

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

    def remarks(self, release: str, runs: Sequence[Run], is_whole: bool = False) -> list[Remark]:
        """For one run of each mode. is_whole: every case ran, so each exemption must be needed."""
        where, (unpatched, patched) = self.environment(release), runs
        remarks = []
        for effect, outcome in judge.effects(unpatched, patched):
            exempt = (rule for rule in self.exemptions if rule.concerns(where, outcome))
            if effect in _HIDDEN and self._hides_its_bug(outcome, unpatched):
                remarks.append(Remark("hidden", outcome, fails=False))
            elif effect in _FAILS_BOTH_WAYS and any(rule.explains(outcome) for rule in exempt):
                remarks.append(Remark("listed", outcome, fails=False))
            elif effect not in (Effect.UNCHANGED, Effect.CURED):
                remarks.append(Remark(str(effect), outcome))
        for rule in self.exemptions if is_whole else ():
            exempted = [outcome for outcome in patched if rule.concerns(where, outcome)]
            if exempted and not judge.faults(exempted):
                remarks.append(Remark(f"needless exemption for {rule.bug}", exempted[0]))
        return remarks

    def _hides_its_bug(self, outcome: Outcome, unpatched: Run) -> bool:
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
