"""Measure docs/pinned-projects.md: python dev.py on tools -m tools.projects [NAME...]"""

import sys

from tests.real.support import reproduce
from tools.stacks.declaration import names
from tools.stacks.environment import Environment

PREFIX = "project-"
VERSIONS = """
from trainfix.core.locate import versions
found = versions(["torch", "transformers", "accelerate", "deepspeed"])
print(", ".join(f"{package} {version}" for package, version in found.items() if version))
"""


def outcomes(run):
    for outcome in run:
        if outcome.verdict != "right":
            print(f"{outcome.case}: {outcome.detail[:300]}", file=sys.stderr)
    return ", ".join(f"{outcome.case}: {outcome.verdict}" for outcome in run)


def row(project):
    environment = Environment(PREFIX + project, standin="cpu_ranks")
    unpatched = reproduce(environment, "tools.projects.jobs")
    patched = reproduce(environment, "tools.projects.jobs", defaults=True)
    triggered = sorted({patch for outcome in patched for patch in outcome.triggered})
    versions = environment.run("-c", VERSIONS).stdout.strip()
    cells = [project, versions, outcomes(unpatched), outcomes(patched), ", ".join(triggered)]
    return f"| {' | '.join(cells)} |"


known = [name.removeprefix(PREFIX) for name in names() if name.startswith(PREFIX)]
for unknown in set(sys.argv[1:]) - set(known):
    sys.exit(f"no project is named {unknown!r}; there are: {', '.join(known)}")
for project in sys.argv[1:] or known:
    print(row(project), flush=True)
