"""Run `trainfix check`'s watch on cases whose right answer is known, and count its verdicts.

python dev.py checks bugs [ID...]      each silent bug's reproducer, without its patch and with it
python dev.py checks GRID RELEASE      a grid with every patch that it needs; `zero` is ZeRO's

A bug is `named` with its patch, only `flagged`, `missed`, or `stepless` if its reproducer takes no
optimizer step. Each finding on a run that matches plain PyTorch is printed too.
"""

from __future__ import annotations

import argparse
import collections
import sys
from collections.abc import Sequence

from tools.checks.running import Checked, checked, grid
from tools.evidence.code import INDEX
from tools.evidence.records import Record
from tools.grid.suite import suites
from tools.stacks.environment import Environment
from trainfix.checking.rules.job import Finding
from trainfix.core.declaration import SILENT
from trainfix.repros.kit.judge import CURED
from trainfix.repros.kit.outcome import RIGHT


def _tell_alarms(title: str, run: Checked) -> None:
    for outcome, verdict in run:
        for finding in verdict.findings if outcome.verdict == RIGHT else ():
            print(
                f"ALARM {title}: {outcome.case}: {finding.kind}:", finding.what, finding.weights[:2]
            )
        if "fault of its own" in verdict.trouble:
            print(f"FAULT {title}: {outcome.case}: {verdict.trouble}")


def _findings(run: Checked, wanted: str) -> list[Finding]:
    return [
        finding for case, verdict in run if case.verdict == wanted for finding in verdict.findings
    ]


def _where_silent(record: Record) -> Environment | None:
    places = [*record.ci, *record.findings]
    found = ((place, record.findings.get(place)) for place in places)
    return next(
        (where for where, f in found if f and f.verdict == CURED and SILENT in f.unpatched), None
    )


def bugs(ids: Sequence[str], patched: bool) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for patch_id in ids or [
        patch_id for patch_id in INDEX.ids if SILENT in INDEX.load(patch_id).symptoms
    ]:
        where, module = _where_silent(Record(patch_id)), INDEX.reproducer(patch_id)
        if where is None:
            continue
        # Its needs stay on, as in its proof: without them the run may not get as far.
        needs = [need for need in INDEX.with_needs([patch_id]) if need != patch_id]
        before = checked(where, module, patches=needs, exactly=True)
        # What a right case shows too is of the reproducer's loop, and not of this bug.
        unrelated = {finding.kind for finding in _findings(before, RIGHT)}
        found = [finding for finding in _findings(before, SILENT) if finding.kind not in unrelated]
        if found:
            result = "named" if any(patch_id in finding.patches for finding in found) else "flagged"
        else:
            has_steps = any(verdict.steps for case, verdict in before if case.verdict == SILENT)
            result = "missed" if has_steps else "stepless"
        counts[result] += 1
        kinds = " ".join(sorted({finding.kind for finding in found}))
        print(f"{result} {patch_id}: {kinds}")
        _tell_alarms(f"{patch_id}, unpatched", before)
        if patched:
            _tell_alarms(patch_id, checked(where, module, patches=[patch_id], defaults=True))
        sys.stdout.flush()
    print(
        f"{counts.total()} silent bugs:", ", ".join(f"{n} {result}" for result, n in counts.items())
    )


def tell_grid(release: str, run: Checked) -> None:
    _tell_alarms(release, run)
    for outcome, verdict in run:
        if outcome.verdict not in (RIGHT, SILENT) or (
            outcome.verdict == SILENT and not verdict.findings
        ):
            print(f"{outcome.verdict}: {outcome.case}: {outcome.detail[:200]}")
    for wanted in (RIGHT, SILENT):
        verdicts = [verdict for outcome, verdict in run if outcome.verdict == wanted]
        held = sum(
            any(r.name == "gradient" and r.state == "held" for r in verdict.rules)
            for verdict in verdicts
        )
        found = sum(bool(verdict.findings) for verdict in verdicts)
        print(f"{len(verdicts)} {wanted}: {found} with a finding, {held} whose gradient rule held")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python dev.py checks", description=__doc__)
    parser.add_argument("what", choices=["bugs", "zero", *sorted(suites())])
    parser.add_argument("names", nargs="*", metavar="ID or RELEASE")
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="each N-th case of a grid"
    )
    parser.add_argument("--unpatched", action="store_true", help="only without the patches")
    options = parser.parse_args()
    if options.what == "bugs":
        bugs(options.names, not options.unpatched)
    elif not options.names:
        parser.error("a grid needs a release")
    else:
        for release in options.names:
            tell_grid(release, grid(options.what, release, options.every, options.unpatched))


if __name__ == "__main__":
    main()
