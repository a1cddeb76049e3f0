"""Run each applicable patch's reproducer here, without that patch and with it.

The other default patches are on in both runs, so a difference is this patch's doing.
Each runs in fresh processes, on loopback, under a time limit, on GPUs where there are some.
Each verdict says on which device its cases ran.
The exit code is 1 if a patched run is wrong. It is 2 if a reproducer that you named cannot run
here, or if none can.

example:
  trainfix verify deepspeed-zero2-none-grads
"""

from __future__ import annotations

import argparse
import collections
import os
import re
import signal
import sys
from typing import NamedTuple

from trainfix.cli._patches import child_environment, declarations, placed_here
from trainfix.cli._sweeper import swept
from trainfix.cli._terminal import (
    FINDINGS,
    FINE,
    GREEN,
    RED,
    YELLOW,
    add_json_option,
    show,
    show_json,
    tell,
)
from trainfix.core.declaration import Patch
from trainfix.core.index import Index
from trainfix.core.report import FAILED, NOT_NEEDED, NOT_TESTED, PENDING
from trainfix.core.settings import Settings, variable
from trainfix.inputs import InputError
from trainfix.repros.kit import judge, proof, runner
from trainfix.repros.kit.outcome import CANNOT_RUN, CPU, CUDA, Outcome, Run

FIXED, NOT_SEEN, WRONG = "fixed", "not-reproduced", "wrong"
_STYLES = {FIXED: GREEN, WRONG: RED, CANNOT_RUN: YELLOW, NOT_TESTED: YELLOW}
_VERDICTS = {
    proof.CURED: FIXED,
    proof.UNCHECKED: CANNOT_RUN,
    proof.UNSEEN: NOT_SEEN,
    proof.NOT_CURED: WRONG,
    proof.HARMS: WRONG,
    proof.BROKEN: WRONG,
    proof.NOT_RUN: CANNOT_RUN,
}


class Result(NamedTuple):
    id: str
    verdict: str  # one of the three above, cannot-run, not-needed or not-tested
    reason: str = ""
    unpatched: Run = ()
    patched: Run = ()

    @property
    def devices(self) -> list[str]:
        """Those on which the patched cases held their tensors."""
        return sorted({outcome.device for outcome in self._ran})

    @property
    def gpu(self) -> str:
        return max((outcome.gpu for outcome in self._ran), default="")

    @property
    def _ran(self) -> Run:
        return [outcome for outcome in self.patched if outcome.results]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: all that apply here")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    index.require(arguments.ids)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # so cleanup runs
    entries = [
        placed_here(index, patch_id) for patch_id in dict.fromkeys(arguments.ids or index.ids)
    ]
    entries = [entry for entry in entries if arguments.ids or entry.state != NOT_NEEDED]
    usual = _usual_patches(index)
    results = []
    for position, entry in enumerate(entries, 1):
        if entry.state in (NOT_NEEDED, NOT_TESTED, FAILED):
            verdict = WRONG if entry.state == FAILED else entry.state
            results.append(Result(entry.id, verdict, entry.reason))
        else:
            with swept():
                results.append(_verify(index, entry.id, usual, f"[{position}/{len(entries)}]"))
        if not arguments.json:
            _show(results[-1])
    counts = collections.Counter(result.verdict for result in results)
    if arguments.json:
        show_json({"patches": [_as_json(result) for result in results]})
    else:
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        show(tally or "No patch applies to what is installed here.")
    if counts[WRONG]:
        return FINDINGS
    unproved = [result.id for result in results if result.verdict == CANNOT_RUN]
    if unproved and (arguments.ids or len(unproved) == len(results) - counts[NOT_TESTED]):
        raise InputError(f"not verified, since it cannot run here: {', '.join(unproved)}")
    return FINE


def _usual_patches(index: Index) -> set[str]:
    """Those that `apply()` would try here."""
    forced = Settings(os.environ, index.ids).forced
    chosen = (patch.id for patch in declarations(index) if patch.default or patch.id in forced)
    return {
        patch_id
        for patch_id in chosen
        if placed_here(index, patch_id).state not in (NOT_NEEDED, NOT_TESTED)
    }


def _verify(index: Index, patch_id: str, usual: set[str], progress: str) -> Result:
    selected = index.with_needs({patch_id, *usual})

    def reproduce(mode: str, patches: set[str]) -> Run:
        tell(f"{progress} {patch_id}, {mode}")
        left_out = {
            variable(patch_id) for patch_id in selected - patches
        }  # =force would turn it on
        env = {k: v for k, v in child_environment().items() if k.upper() not in left_out}
        env.setdefault("USE_HUB_KERNELS", "0")  # else on a GPU transformers may download some
        return runner.run(
            index.reproducer(patch_id),
            sorted(patches),
            exactly=True,
            env=env,
            starting=lambda case: tell(f"  {case}"),
        )

    unpatched = reproduce("unpatched", selected - {patch_id})
    patched = reproduce("patched", selected)
    patch = index.load(patch_id)
    conclusion = proof.compare(patch, unpatched, patched)
    verdict = _VERDICTS[conclusion.verdict]
    reason = "" if conclusion.detail == proof.NO_CONTROL else conclusion.detail
    if verdict in (NOT_SEEN, WRONG):
        reason = _why_pending(patch, judge.faults(patched) or patched) or reason
    return Result(patch_id, verdict, reason, unpatched, patched)


def _why_pending(patch: Patch, cases: Run) -> str:
    """Empty unless the patch was still waiting for a module at the end of each of these cases."""
    ends = [state for case in cases for state in case.states if state[0] == patch.id]
    if not ends or any(state != PENDING for _, state, _ in ends):
        return ""
    waiting = re.search(r"(\S+) is not imported yet", ends[0][2])
    module = waiting.group(1) if waiting else patch.library
    failure = f"; {proof.first_fault(cases)}" if judge.faults(cases) else ""
    return (
        f"the patch is still pending: it waits for {module}, which the reproducer had not imported "
        f"in its own process when its cases ended{failure}"
    )


def _cases(result: Result) -> dict[str, dict[str, Outcome]]:
    cases: dict[str, dict[str, Outcome]] = collections.defaultdict(dict)
    for mode, outcomes in (("unpatched", result.unpatched), ("patched", result.patched)):
        for outcome in outcomes:
            cases[outcome.case][mode] = outcome
    return cases


def _show(result: Result) -> None:
    reason = f" ({result.reason})" if result.reason else ""
    show(f"{result.id}: {result.verdict}{reason}", style=_STYLES.get(result.verdict, ""))
    if result.devices:
        names = {CPU: "the CPU", CUDA: f"a GPU ({result.gpu})"}
        show(f"ran on {' and '.join(names[device] for device in result.devices)}", indent=2)
    for case, outcomes in _cases(result).items():
        if any(outcome.verdict != CANNOT_RUN for outcome in outcomes.values()):
            last = outcomes.get("patched")
            on = f" [{last.device}]" if last and last.results and len(result.devices) > 1 else ""
            show(case + on, indent=2)
            for mode, outcome in outcomes.items():
                detail = f": {outcome.detail[:200]}" if outcome.detail else ""
                show(f"{mode:9}  {outcome.verdict}{detail}", indent=4)
    show()


def _as_json(result: Result) -> object:
    cases = [
        {"name": case, **{mode: _outcome_as_json(outcome) for mode, outcome in both.items()}}
        for case, both in _cases(result).items()
    ]
    where = {"devices": result.devices, "gpu": result.gpu or None}
    return {
        "id": result.id,
        "verdict": result.verdict,
        "reason": result.reason,
        **where,
        "cases": cases,
    }


def _outcome_as_json(outcome: Outcome) -> object:
    device = outcome.device if outcome.results else None  # no rank lived to say
    return {"verdict": outcome.verdict, "detail": outcome.detail, "device": device}
