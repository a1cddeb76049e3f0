"""Measure docs/pinned-projects.md: python dev.py on tools -m tools.projects [NAME...]"""

from __future__ import annotations

import sys

from tools.stacks.declaration import names
from tools.stacks.environment import GPUS, Environment
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import Run

PREFIX = "project-"
VERSIONS = """
from trainfix.core.locate import versions
found = versions(["torch", "transformers", "accelerate", "deepspeed"])
print(", ".join(f"{package} {version}" for package, version in found.items() if version))
"""


def outcomes(run: Run) -> str:
    for outcome in run:
        if outcome.verdict != "right":
            print(f"{outcome.case}: {outcome.detail[:300]}", file=sys.stderr)
    return ", ".join(f"{outcome.case}: {outcome.verdict}" for outcome in run)


def row(project: str) -> str:
    environment = Environment(PREFIX + project, standin=GPUS)
    python, env = environment.python, environment.variables()
    unpatched = runner.run("tools.projects.jobs", python=python, env=env)
    patched = runner.run("tools.projects.jobs", defaults=True, python=python, env=env)
    triggered = sorted({patch for outcome in patched for patch in outcome.triggered})
    versions = environment.run("-c", VERSIONS).stdout.strip()
    cells = [project, versions, outcomes(unpatched), outcomes(patched), ", ".join(triggered)]
    return f"| {' | '.join(cells)} |"


known = [name.removeprefix(PREFIX) for name in names() if name.startswith(PREFIX)]
for unknown in set(sys.argv[1:]) - set(known):
    sys.exit(f"no project is named {unknown!r}; there are: {', '.join(known)}")
for project in sys.argv[1:] or known:
    print(row(project), flush=True)
