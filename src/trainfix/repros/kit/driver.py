"""The process that applies the patches, then runs each case's ranks under a time limit.

python -m trainfix.repros.kit.driver FOLDER                 every case that FOLDER/plan.json names
python -m trainfix.repros.kit.driver FOLDER CASE SCRATCH    one rank of one case
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import trainfix
from trainfix.core.errors import TrainfixError, describe
from trainfix.core.index import Index, declared_in
from trainfix.repros.kit import gpus
from trainfix.repros.kit.launchers import Launch
from trainfix.repros.kit.outcome import CANNOT_RUN, CRASH, HANG, RIGHT, SILENT, START_UP, Outcome
from trainfix.repros.kit.reproducer import CannotRun, Case, Rank, Reproducer, Wrong
from trainfix.repros.kit.supervisor import Supervisor, leave, tell


class Plan(NamedTuple):
    """The arguments of `runner.run`, and its process."""

    module: str
    patches: Sequence[str]
    defaults: bool
    exactly: bool
    cases: Sequence[str] | None
    parent: int


class Driver:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = Plan(*json.loads((folder / "plan.json").read_text()))

    def load(self) -> Reproducer:
        if self.plan.exactly:
            _drop_other_needs(self.plan.patches)
        if self.plan.defaults:
            trainfix.apply()
        if self.plan.patches:
            trainfix.apply(*self.plan.patches)
        reproducer: Reproducer = declared_in(self.plan.module, "repro")
        reproducer.prepare()
        return reproducer

    def run_cases(self) -> None:
        try:
            reproducer = self.load()
        except Exception as error:
            trace = traceback.format_exc()
            tell(self.folder, outcome=Outcome(START_UP, *_verdict(error), output=trace))
            return
        for case in _within_reach(list(reproducer.cases.values())):
            if self.plan.cases is None or case.name in self.plan.cases:
                tell(self.folder, starting=case.name, seconds=case.seconds)
                tell(self.folder, outcome=self._run_case(reproducer, case))

    def run_rank(self, reproducer: Reproducer, case: Case, scratch: Path) -> None:
        """Tell how this rank ended, then wait to be killed: leaving would break its peers."""
        signal.alarm(int(case.seconds) + 30)  # in case the driver is gone
        os.chdir(scratch)
        rank = Rank(reproducer.launcher.rank_number(), case.ranks, scratch)
        verdict, result, is_refusal = (RIGHT, ""), None, False
        try:
            result = json.loads(json.dumps(case.body(rank)))
        except BaseException as error:
            traceback.print_exc()
            verdict, is_refusal = _verdict(error), isinstance(error, TrainfixError)
        ended_at, report = time.time(), trainfix.status()
        triggered = [entry.id for entry in report if entry.triggered]
        states = [(patch, report[patch].state, report[patch].reason) for patch in self.plan.patches]
        sys.stdout.flush()
        sys.stderr.flush()
        outcome = Outcome(
            case.name,
            *verdict,
            healthy=case.healthy,
            results=[result],
            triggered=triggered,
            states=states,
            corrected=[patch.id for patch in map(Index().load, triggered) if patch.corrected],
            is_refusal=is_refusal,
            gpu=gpus.used(),
        )
        tell(scratch, rank=rank.number, at=ended_at, outcome=outcome)
        while True:
            signal.pause()

    def leave_if_orphaned(self) -> None:
        if os.getppid() != self.plan.parent:
            raise SystemExit(1)

    def _run_case(self, reproducer: Reproducer, case: Case) -> Outcome:
        if case.gpus and case.gpus > gpus.count():
            why = f"it needs {case.gpus} GPUs, and {gpus.count()} can be seen"
            return Outcome(case.name, CANNOT_RUN, why, case.healthy)
        shown = gpus.only_the_first(case.ranks if case.gpus is None else case.gpus)
        with Supervisor({**os.environ, **shown}) as ranks:
            scratch = ranks.folder
            command = [sys.executable, "-m", __spec__.name, self.folder, case.name, scratch]
            launch = Launch(
                case.ranks,
                scratch,
                list(map(str, command)),
                lambda: self.run_rank(reproducer, case, scratch),
            )
            try:
                reproducer.launcher.start(launch, ranks)
            except CannotRun as error:
                return Outcome(case.name, *_verdict(error), healthy=case.healthy)
            ends = self._await_ranks(case, ranks)
            outcomes = [end["outcome"] for end in sorted(ends, key=lambda end: end["rank"])]
            return Outcome(
                case.name,
                *_joint_verdict(case, ends, ranks),
                healthy=case.healthy,
                results=[outcome.results[0] for outcome in outcomes],
                triggered=sorted({patch for outcome in outcomes for patch in outcome.triggered}),
                states=outcomes[0].states if outcomes else (),
                output=ranks.output,
                corrected=sorted({patch for outcome in outcomes for patch in outcome.corrected}),
                is_refusal=any(outcome.is_refusal for outcome in outcomes),
                gpu=max((outcome.gpu for outcome in outcomes), default=""),
            )

    def _await_ranks(self, case: Case, ranks: Supervisor) -> list[dict[str, Any]]:
        ends, own_limits, limit = [], [], time.time() + case.seconds
        for event in ranks.events(case.seconds, self.leave_if_orphaned):
            if "deadline" in event:
                own_limits.append(event["deadline"])
                if len(own_limits) >= case.ranks:
                    ranks.allow(min(limit, max(own_limits)) - time.time())
            else:
                ends.append({**event, "outcome": Outcome(*event["outcome"])})
            if len(ends) == case.ranks:
                break
            if any(end["outcome"].verdict != RIGHT for end in ends):
                ranks.hurry()
        return ends


def _within_reach(cases: list[Case]) -> list[Case]:
    """Those for which there are GPUs enough. If none of them meets the bug, all say why not."""
    able = [case for case in cases if not case.gpus or case.gpus <= gpus.count()]
    return cases if all(case.healthy for case in able) else able


def _drop_other_needs(ids: Sequence[str]) -> None:
    index = Index()
    for patch_id in filter(index.needs, ids):
        patch = index.load(patch_id)
        patch.needs = tuple(need for need in patch.needs if need in ids)


def _verdict(error: BaseException) -> tuple[str, str]:
    if isinstance(error, CannotRun):
        return CANNOT_RUN, str(error)
    return (SILENT, str(error)) if isinstance(error, Wrong) else (CRASH, describe(error))


def _joint_verdict(case: Case, ends: list[dict[str, Any]], ranks: Supervisor) -> tuple[str, str]:
    if ranks.exits:
        return CRASH, f"a process {ranks.ending()}"
    for end in sorted(ends, key=lambda end: end["at"]):
        if end["outcome"].verdict != RIGHT:
            return end["outcome"].verdict, end["outcome"].detail
    if len(ends) < case.ranks:
        return HANG, f"{case.ranks - len(ends)} of {case.ranks} ranks ran out of time"
    return RIGHT, ""


def main(folder: str, case_name: str | None = None, scratch: str = "") -> None:
    driver = Driver(Path(folder))
    if case_name is not None:
        reproducer = driver.load()
        driver.run_rank(reproducer, reproducer.cases[case_name], Path(scratch))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the ranks are ended
    try:
        driver.run_cases()
    finally:
        if os.getppid() != driver.plan.parent:
            shutil.rmtree(folder, ignore_errors=True)
    leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
