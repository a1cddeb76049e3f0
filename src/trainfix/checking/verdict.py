"""Judge a job's notes by every rule."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Collection, Sequence

from trainfix.checking.cures import cures
from trainfix.checking.records import Process
from trainfix.checking.rules import data, gradient, loss, rate, reach, replicas, update
from trainfix.checking.rules.job import HELD, NOT_CHECKED, Finding, Job, Rule
from trainfix.ranks import name_ranks

_JUDGES = {
    "gradient": gradient.judge,
    "update": update.judge,
    "replicas": replicas.judge,
    "reach": reach.judge,
    "loss": loss.judge,
    "rate": rate.judge,
    "data": data.judge,
}
RULES = tuple(_JUDGES)


@dataclass
class Verdict:
    steps: int
    world: int
    rules: list[Rule]
    setup: list[str]
    versions: dict[str, str]
    triggered: list[str]
    defaults: list[str]  # of the patches that are due and were off
    trouble: str  # why the check is not whole

    @property
    def findings(self) -> list[Finding]:
        return [one for rule in self.rules for one in rule.findings.values()]

    def as_json(self) -> dict[str, Any]:
        rules = {
            one.name: {"state": one.state, "held": one.passed, "not_checked": one.unchecked}
            for one in self.rules
        }
        outcome = "findings" if self.findings else "could not check" if self.trouble else HELD
        return {
            "outcome": outcome,
            "trouble": self.trouble,
            "steps": self.steps,
            "ranks": self.world,
            "rules": rules,
            "findings": [vars(one) for one in self.findings],
            "triggered": self.triggered,
            "setup": self.setup,
            "versions": self.versions,
        }


def judge(
    processes: Sequence[Process], ignored: Collection[str] = (), trouble: str = ""
) -> Verdict:
    job, rules = Job(processes), [Rule(name) for name in RULES]
    for rule in rules:
        if rule.name in ignored:
            rule.cannot_tell("ignored")
        elif any(one.steps for one in processes):
            _JUDGES[rule.name](job, rule)
        if rule.state == NOT_CHECKED and not rule.unchecked:
            rule.cannot_tell("no step that it could judge was seen")
    setup = _setup_of(job)
    unapplied = {
        name: is_default for one in processes for name, is_default in one.unapplied.items()
    }
    for finding in (one for rule in rules for one in rule.findings.values()):
        finding.patches = cures(finding.kind, setup, unapplied)
    return Verdict(
        max((len(team) for team in job.teams()), default=0),
        job.world,
        rules,
        sorted(setup),
        {name: version for one in processes for name, version in one.versions.items()},
        sorted({patch for one in processes for patch in one.triggered}),
        sorted(name for name in unapplied if unapplied[name]),
        _trouble(job, rules, trouble),
    )


def _trouble(job: Job, rules: list[Rule], given: str) -> str:
    absent = sorted(set(range(job.world)) - {one.rank for one in job.processes})
    reasons = [
        *(one.trouble for one in job.processes),
        given,
        "" if job.rounds else "no optimizer step was seen",
        f"no notes came from {name_ranks(absent)}" if absent else "",
        "" if any(one.state == HELD for one in rules) else "no rule could be checked",
    ]
    return next(filter(None, reasons), "")


def _setup_of(job: Job) -> set[str]:
    steps = [step for one in job.rounds for step in one.steps.values()]
    calls = [call for step in steps for call in step.backwards]
    has = {
        "ranks": job.world > 1,
        "accumulation": any(len(one.backwards) > 1 for one in steps),
        "own-loss": any(one.driver == "transformers" and not one.is_stock for one in calls),
        "unused": any(
            len({weight.is_reached for weight in copies.weights.values()}) > 1
            for one in job.rounds
            for copies in one.copies
        ),
    }
    found = {word for step in steps for word in step.setup} | {one.driver for one in calls}
    return (found | {name for name in has if has[name]}) - {""}
