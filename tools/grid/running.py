"""Run set-ups on a release of DeepSpeed."""

import dataclasses
import json

from tools.stacks.declaration import DEFAULT
from tools.stacks.environment import Environment
from tools.sweep import plan
from trainfix.core.gate import release_of
from trainfix.repros.kit import runner

LATEST = "0.20.3"  # the default stack's
FIRST_ON_TORCH_2_6, FIRST_ON_DEFAULT_STACK = (0, 14, 4), (0, 17, 5)
SECONDS = 60  # a case takes about one


class Stopped(Exception):
    """The process that runs the cases could not start, or died."""


def environment_of(release):
    if release_of(release) < FIRST_ON_TORCH_2_6:
        return plan.deepspeed_environment(release)
    if release == LATEST:
        return Environment()
    stack = DEFAULT if release_of(release) >= FIRST_ON_DEFAULT_STACK else "torch-2.6"
    return Environment(stack, (f"deepspeed=={release}",))


def run(release, setups, patched, opt_in=(), seconds=SECONDS):
    """One outcome for each set-up, in order."""
    environment = environment_of(release)
    environment = dataclasses.replace(environment, standin=environment.standin or "fp16_cpu")
    env = environment.variables(GRID_SETUPS=json.dumps(setups), GRID_SECONDS=str(seconds))
    outcomes = runner.run(
        "tools.grid.cases", opt_in, defaults=patched, python=environment.python, env=env
    )
    if [outcome.case for outcome in outcomes] != [str(setup) for setup in setups]:
        last = outcomes[-1]
        raise Stopped(f"the grid stopped at {last.case}: {last.detail}\n{last.output}")
    return outcomes
