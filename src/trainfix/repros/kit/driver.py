"""The fresh process that applies the patches, then runs each case's ranks under a time limit.

python -m trainfix.repros.kit.driver FOLDER         every case that FOLDER/plan.json names
python -m trainfix.repros.kit.driver FOLDER CASE    one rank of one case
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import trainfix
from trainfix.core.errors import describe
from trainfix.core.index import Index
from trainfix.repros.kit.launchers import Job
from trainfix.repros.kit.outcome import CANNOT_RUN, CRASH, HANG, RIGHT, SILENT, START_UP, Outcome
from trainfix.repros.kit.processes import Children
from trainfix.repros.kit.reproducer import CannotRun, Case, Rank, Reproducer, Wrong

OUTPUT_BYTES = 20_000


class Driver:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = json.loads((folder / "plan.json").read_text())

    def load(self) -> Reproducer:
        if self.plan.get("exactly"):
            _drop_other_needs(self.plan["patches"])
        if self.plan["defaults"]:
            trainfix.apply()
        if self.plan["patches"]:
            trainfix.apply(*self.plan["patches"])
        reproducer: Reproducer = importlib.import_module(self.plan["module"]).repro
        reproducer.prepare()
        return reproducer

    def run_cases(self) -> None:
        try:
            reproducer = self.load()
        except Exception as error:
            trace = traceback.format_exc()
            self._tell(outcome=Outcome(START_UP, *_verdict(error), output=trace)._asdict())
            return
        for case in reproducer.cases.values():
            if self.plan["cases"] is None or case.name in self.plan["cases"]:
                self._tell(starting=case.name, seconds=case.seconds)
                self._tell(outcome=self._run_case(reproducer, case)._asdict())

    def run_rank(self, reproducer: Reproducer, case: Case) -> None:
        """Record how this rank ended, then wait to be killed: leaving would break its peers."""
        signal.alarm(int(case.seconds) + 30)  # in case the driver is gone
        scratch = self._scratch(reproducer, case)
        os.chdir(scratch)
        rank = Rank(reproducer.launcher.rank_number(), case.ranks, scratch)
        record: dict[str, Any] = {"verdict": RIGHT, "detail": "", "result": None}
        try:
            record["result"] = json.loads(json.dumps(case.body(rank)))
        except BaseException as error:
            traceback.print_exc()
            record["verdict"], record["detail"] = _verdict(error)
        record["at"] = time.time()
        report = trainfix.status()
        record["triggered"] = [entry.id for entry in report if entry.triggered]
        record["states"] = [(i, report[i].state, report[i].reason) for i in self.plan["patches"]]
        sys.stdout.flush()
        sys.stderr.flush()
        draft = scratch / f"rank-{rank.number}.draft"
        draft.write_text(json.dumps(record))
        draft.rename(draft.with_suffix(".ended"))
        while True:
            signal.pause()

    def _scratch(self, reproducer: Reproducer, case: Case) -> Path:
        return self.folder / str(list(reproducer.cases).index(case.name))

    def _run_case(self, reproducer: Reproducer, case: Case) -> Outcome:
        scratch = self._scratch(reproducer, case)
        scratch.mkdir()
        log = scratch / "output.log"
        log.touch()
        command = [sys.executable, "-m", __spec__.name, str(self.folder), case.name]
        job = Job(case.ranks, scratch, command, lambda: self.run_rank(reproducer, case))
        children = Children(log)
        try:
            reproducer.launcher.start(job, children)
            records = self._await_ranks(case, scratch, children)
        except CannotRun as error:
            return Outcome(case.name, *_verdict(error), healthy=case.healthy)
        finally:
            children.end()
        output = log.read_bytes()[-OUTPUT_BYTES:].decode(errors="replace")
        shutil.rmtree(scratch, ignore_errors=True)
        return Outcome(
            case.name,
            *_joint_verdict(case, records, children, output),
            healthy=case.healthy,
            results=[record["result"] for record in records],
            triggered=sorted({one for record in records for one in record["triggered"]}),
            states=records[0]["states"] if records else (),
            output=output,
        )

    def _await_ranks(self, case: Case, scratch: Path, children: Children) -> list[dict[str, Any]]:
        deadline = time.monotonic() + case.seconds
        while True:
            children.poll()
            records = [json.loads(path.read_text()) for path in sorted(scratch.glob("*.ended"))]
            own_limits = [float(path.stem) for path in scratch.glob("*.deadline")]
            overdue = len(own_limits) >= case.ranks and time.time() > max(own_limits)
            if len(records) == case.ranks or overdue or time.monotonic() > deadline:
                return records
            if children.exits or any(record["verdict"] != RIGHT for record in records):
                deadline = min(deadline, time.monotonic() + 0.5)  # its peers may wait for ever
            if self.orphaned():
                raise SystemExit(1)
            time.sleep(0.02)

    def orphaned(self) -> bool:
        return bool(os.getppid() != self.plan["parent"])

    def _tell(self, **event: object) -> None:
        with (self.folder / "events.jsonl").open("a") as events:
            events.write(json.dumps(event) + "\n")


def _drop_other_needs(ids: list[str]) -> None:
    index = Index()
    for patch_id in filter(index.needs, ids):
        patch = index.load(patch_id)
        patch.needs = tuple(need for need in patch.needs if need in ids)


def _verdict(error: BaseException) -> tuple[str, str]:
    if isinstance(error, CannotRun):
        return CANNOT_RUN, str(error)
    return (SILENT, str(error)) if isinstance(error, Wrong) else (CRASH, describe(error))


def _joint_verdict(
    case: Case, records: list[dict[str, Any]], children: Children, output: str
) -> tuple[str, str]:
    if children.exits:
        code = min(children.exits.values())
        last_words = "".join(output.strip().splitlines()[-1:])
        death = f"signal {-code}" if code < 0 else f"exit code {code}"
        return CRASH, f"a process ended with {death}: {last_words.strip()}"
    failed = [record for record in records if record["verdict"] != RIGHT]
    if failed:
        first = min(failed, key=lambda record: record["at"])
        return first["verdict"], first["detail"]
    if len(records) < case.ranks:
        return (
            HANG,
            f"{case.ranks - len(records)} of {case.ranks} ranks ran out of time",
        )
    return RIGHT, ""


def main(folder: str, case_name: str | None = None) -> None:
    driver = Driver(Path(folder))
    if case_name is not None:
        reproducer = driver.load()
        driver.run_rank(reproducer, reproducer.cases[case_name])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the ranks are ended
    try:
        driver.run_cases()
    finally:
        if driver.orphaned():
            shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(0)  # a framework's exit handlers are slow, and some hang


if __name__ == "__main__":
    main(*sys.argv[1:])
