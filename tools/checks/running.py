"""Run a reproducer's cases under a watch, and judge each."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tools.grid.suite import suites
from tools.stacks.environment import Environment
from trainfix.checking.inbox import Inbox
from trainfix.checking.verdict import Verdict, judge
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import Outcome

Checked = list[tuple[Outcome, Verdict]]


def checked(
    where: Environment,
    module: str,
    variables: Mapping[str, str] | None = None,
    steps: int = 10,
    **options: Any,
) -> Checked:
    """`options` are those of `runner.run`."""
    with tempfile.TemporaryDirectory() as notes:
        own = {"WATCHED_MODULE": module, "WATCHED_NOTES": notes, "WATCHED_STEPS": str(steps)}
        env = where.variables(**own, **(variables or {}))
        run = runner.run("tools.checks.watched", python=where.python, env=env, **options)
        inboxes = [
            Inbox(Path(notes, hashlib.sha256(outcome.case.encode()).hexdigest())) for outcome in run
        ]
        for inbox in inboxes:
            inbox.read()
        return [
            (outcome, judge(inbox.processes)) for outcome, inbox in zip(run, inboxes, strict=True)
        ]


def grid(name: str, release: str, every: int, unpatched: bool = False) -> Checked:
    chosen = {"GRID_SEED": "0", "GRID_ONLY": "", "GRID_EVERY": str(every)}
    suite = suites()[name]
    chosen.update(suite.variables)
    return checked(suite.environment(release), suite.cases, chosen, defaults=not unpatched)
