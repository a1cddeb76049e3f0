"""Measure docs/pinned-projects.md: python dev.py projects [NAME...]"""

from __future__ import annotations

import sys

from tools import results
from tools.stacks.declaration import names
from tools.stacks.environment import GPUS, Environment
from trainfix.repros.kit import judge, runner
from trainfix.repros.kit.outcome import START_UP, Run

PREFIX = "project-"
PACKAGES = ("torch", "transformers", "accelerate", "deepspeed")


def outcomes(run: Run) -> str:
    wrong = [outcome for outcome in run if outcome.verdict != "right"]
    for outcome in wrong:
        print(f"{outcome.case}: {outcome.detail[:300]}", file=sys.stderr)
    if run[-1].case == START_UP:
        return "the import fails"
    return ", ".join(f"{outcome.case}: {outcome.verdict}" for outcome in wrong) or "all right"


def measure(project: str) -> bool:
    """Save its row, and return whether trainfix did no harm."""
    environment = Environment(PREFIX + project, standin=GPUS)
    python, env = environment.python, environment.variables()
    unpatched = runner.run("tools.projects.jobs", python=python, env=env)
    patched = runner.run("tools.projects.jobs", defaults=True, python=python, env=env)
    triggered = sorted({f"`{patch}`" for outcome in patched for patch in outcome.triggered})
    versions = {package: environment.version(package) for package in PACKAGES}
    cells = {
        "releases": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
        "device": "simulated GPUs",
        "without trainfix": outcomes(unpatched),
        "with trainfix": outcomes(patched),
        "patches that triggered": ", ".join(triggered) or "none",
    }
    results.save("projects", {"project": project}, cells)
    print(results.markdown_row(project, *cells.values()), flush=True)
    return not any(effect.is_harm for effect, _ in judge.effects(unpatched, patched))


known = [name.removeprefix(PREFIX) for name in names() if name.startswith(PREFIX)]
for unknown in set(sys.argv[1:]) - set(known):
    sys.exit(f"no project is named {unknown!r}; there are: {', '.join(known)}")
harmless = [measure(project) for project in sys.argv[1:] or known]
sys.exit(not all(harmless))
