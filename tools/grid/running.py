"""Run jobs on a release of DeepSpeed."""

from __future__ import annotations

import json
from typing import Sequence

from tools.evidence.releases import releases_of
from tools.stacks.environment import Environment
from trainfix.patches.deepspeed._library import NEWEST as LATEST
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import Run

__all__ = ["LATEST", "Stopped", "environment_of", "run"]
SECONDS = 60  # a case takes about one


class Stopped(Exception):
    """The process that runs the cases could not start, or died."""


def environment_of(release: str) -> Environment:
    return releases_of("deepspeed").environment(release)


def run(
    release: str,
    setups: Sequence[Job],
    patched: bool,
    opt_in: Sequence[str] = (),
    seconds: float = SECONDS,
) -> Run:
    """One outcome for each job, in order."""
    environment = environment_of(release)
    env = environment.variables(GRID_SETUPS=json.dumps(setups), GRID_SECONDS=str(seconds))
    outcomes = runner.run(
        "tools.grid.cases", opt_in, defaults=patched, python=environment.python, env=env
    )
    if [outcome.case for outcome in outcomes] != [str(job) for job in setups]:
        last = outcomes[-1]
        raise Stopped(f"the grid stopped at {last.case}: {last.detail}\n{last.output}")
    return outcomes
