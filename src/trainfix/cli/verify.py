"""Run each applicable patch's reproducer here, without trainfix and with it.

Each runs in fresh processes, on loopback, under a time limit, on GPUs where there are some.
The exit code is 1 if a patched run is wrong.

example:
  trainfix verify deepspeed-zero2-none-grads
"""

from __future__ import annotations

import argparse
import collections
import json
import os
import signal
import sys
from typing import NamedTuple

from trainfix.cli._terminal import FINDINGS, FINE, show, tell
from trainfix.core.index import Index
from trainfix.core.judgement import judge
from trainfix.core.report import NOT_NEEDED
from trainfix.core.settings import Settings
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import CANNOT_RUN, FAULTS, RIGHT, Outcome, Run

FIXED, NOT_SEEN, WRONG = "fixed", "not-reproduced", "wrong"


class Result(NamedTuple):
    id: str
    verdict: str  # one of the three above, cannot-run or not-needed
    reason: str = ""
    unpatched: Run = ()
    patched: Run = ()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: all that apply here")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    index.require(arguments.ids)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so cleanup runs
    forced = Settings(os.environ, index.ids).forced
    ids = dict.fromkeys(arguments.ids or index.ids)
    entries = [judge(index.load(one), one in forced, can_probe=False) for one in ids]
    entries = [entry for entry in entries if arguments.ids or entry.state != NOT_NEEDED]
    results = []
    for position, entry in enumerate(entries, 1):
        if entry.state == NOT_NEEDED:
            results.append(Result(entry.id, NOT_NEEDED, entry.reason))
        else:
            results.append(_verify(index, entry.id, f"[{position}/{len(entries)}]"))
        if not arguments.json:
            _show(results[-1])
    if arguments.json:
        print(json.dumps({"patches": [_as_json(result) for result in results]}, indent=2))
    else:
        counts = collections.Counter(result.verdict for result in results)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        show(tally or "No patch applies to what is installed here.")
    return FINDINGS if any(result.verdict == WRONG for result in results) else FINE


def _verify(index: Index, patch_id: str, progress: str) -> Result:
    # The reproducer runs in another folder, and must import what this process would.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}

    def reproduce(mode: str, patches: list[str]) -> Run:
        tell(f"{progress} {patch_id}, {mode}")
        return runner.run(index.reproducer(patch_id), patches, defaults=bool(patches), env=env)

    unpatched, patched = reproduce("unpatched", []), reproduce("patched", [patch_id])
    return Result(patch_id, *_verdict(unpatched, patched), unpatched, patched)


def _verdict(unpatched: Run, patched: Run) -> tuple[str, str]:
    if any(outcome.verdict in FAULTS for outcome in patched):
        states = [entry for outcome in patched for entry in outcome.states]
        return WRONG, "the patch is {1}: {2}".format(*states[0]) if states else ""
    ran = {one.case for one in patched if one.verdict == RIGHT and not one.healthy}
    hindered = [outcome.detail for outcome in patched if outcome.verdict == CANNOT_RUN]
    if hindered or not ran:
        return CANNOT_RUN, hindered[0] if hindered else "no case fits these versions"
    if any(outcome.verdict in FAULTS for outcome in unpatched):
        return FIXED, ""
    return NOT_SEEN, "the results are right here even without the patch"


def _cases(result: Result) -> dict[str, dict[str, Outcome]]:
    cases: dict[str, dict[str, Outcome]] = collections.defaultdict(dict)
    for mode, outcomes in (("unpatched", result.unpatched), ("patched", result.patched)):
        for outcome in outcomes:
            cases[outcome.case][mode] = outcome
    return cases


def _show(result: Result) -> None:
    show(f"{result.id}: {result.verdict}" + (f" ({result.reason})" if result.reason else ""))
    for case, outcomes in _cases(result).items():
        if any(outcome.verdict != CANNOT_RUN for outcome in outcomes.values()):
            show(case, indent=2)
            for mode, outcome in outcomes.items():
                detail = f": {outcome.detail[:200]}" if outcome.detail else ""
                show(f"{mode:9}  {outcome.verdict}{detail}", indent=4)
    show()


def _as_json(result: Result) -> object:
    cases = [
        {
            "name": case,
            **{mode: {"verdict": one.verdict, "detail": one.detail} for mode, one in both.items()},
        }
        for case, both in _cases(result).items()
    ]
    return {"id": result.id, "verdict": result.verdict, "reason": result.reason, "cases": cases}
