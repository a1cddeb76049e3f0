"""Have a worker examine patches in one environment."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple, Sequence

from tools.evidence.records import Record, conclusion_of
from tools.stacks.cache import BuildError
from tools.stacks.environment import Environment
from trainfix.core.gate import parse
from trainfix.repros.kit.outcome import Outcome, Run
from trainfix.repros.kit.proof import Conclusion
from trainfix.repros.kit.runner import isolated
from trainfix.repros.kit.supervisor import Supervisor


class Examined(NamedTuple):
    record: Record
    conclusion: Conclusion
    unpatched: Run
    patched: Run
    digest: str | None  # of the functions that the patch's fingerprint names
    recognised: bool  # its fingerprint or probe finds the bug there


def examine(where: Environment, records: Sequence[Record]) -> Iterator[Examined]:
    """Raises BuildError if the environment is unfit."""
    by_id, variables = {record.patch.id: record for record in records}, where.variables()
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # else every fork compiles what it imports
    with Supervisor(isolated(variables, patched=True)) as worker:
        worker.spawn(
            [where.python, "-m", "tools.evidence.inside.worker", str(worker.folder), *by_id]
        )
        for event in worker.events(math.inf):  # it limits the time of each run itself
            record, (conclusion, *runs) = by_id[event["id"]], event["runs"]
            _require_versions(event["versions"], record.versions(where))
            unpatched, patched = ([Outcome(*outcome) for outcome in run] for run in runs)
            evidence = event["digest"], event["recognised"]
            yield Examined(record, conclusion_of(*conclusion), unpatched, patched, *evidence)
        if any(worker.exits.values()):
            raise BuildError(f"its worker {worker.ending()}\n{worker.output[-2000:]}")


def _require_versions(found: dict[str, str | None], locked: dict[str, str | None]) -> None:
    for package in locked:
        if (
            len(
                {
                    getattr(parse(versions[package] or ""), "release", 0)
                    for versions in (found, locked)
                }
            )
            > 1
        ):
            raise BuildError(f"it has {package} {found[package]}, and not {locked[package]}")
