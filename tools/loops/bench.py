"""One release, imported twice: without trainfix and with it."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any, Iterator, Sequence

from tools.loops.controls import (
    is_hidden_by_clipping,
    threw_the_mix_up_away,
    was_applied_too_late,
    was_rounded_to_fp16,
)
from tools.loops.loop import Loop
from tools.loops.verdicts import Result, Trial
from tools.stacks.environment import Environment
from trainfix.core.gate import release_of
from trainfix.repros.kit.outcome import CANNOT_RUN, RIGHT, SILENT
from trainfix.repros.kit.runner import isolated
from trainfix.repros.kit.supervisor import Supervisor


class BenchError(Exception):
    """The tool failed, which says nothing about the loop."""


class _Worker:
    def __init__(self, process: subprocess.Popen[bytes], supervisor: Supervisor) -> None:
        assert process.stdin and process.stdout
        self.requests, self._replies, self._supervisor = process.stdin, process.stdout, supervisor

    def ask(self, verb: str, **arguments: object) -> Any:
        with contextlib.suppress(BrokenPipeError):  # the missing reply is reported
            self.requests.write(f"{json.dumps([verb, arguments])}\n".encode())
            self.requests.flush()
        return self.reply()

    def reply(self) -> Any:
        line = self._replies.readline()
        if not line:
            raise BenchError(f"a worker ended:\n{self._supervisor.output[-4000:]}")
        return json.loads(line)


class Bench:
    def __init__(self, unpatched: _Worker, patched: _Worker) -> None:
        self._unpatched, self._patched = unpatched, patched
        self.release = tuple(release_of(unpatched.reply()))
        patched.reply()

    def try_loop(self, loop: Loop, fresh: bool = False) -> Trial:
        """`fresh`: in new ranks, which no earlier loop can have left a trace in."""
        trial = self._both_ways(loop, fresh)
        again = functools.partial(self._both_ways, fresh=fresh)
        if trial.finding == "spoilt" and threw_the_mix_up_away(loop, trial, again):
            return trial._replace(explained="thrown-away")
        if trial.finding == "false-cure" and was_applied_too_late(loop, again):
            return trial._replace(explained="too-late")
        if trial.finding != "other-bits":
            return trial
        if was_rounded_to_fp16(loop, trial, functools.partial(self._both_ways, loop, True)):
            return trial._replace(explained="unrounded")
        if is_hidden_by_clipping(loop, trial, again):
            return trial._replace(explained="masked")
        return trial

    def _both_ways(self, loop: Loop, fresh: bool, off: str = "") -> Trial:
        """`off`: a patch that the patched run goes without. That needs fresh ranks."""
        host = self._unpatched if loop.applies_late else self._patched
        before = self._run(self._unpatched, loop, fresh=fresh, applies_late=False, off="")
        after = self._run(host, loop, fresh=fresh, applies_late=loop.applies_late, off=off)
        return Trial(self._judged(loop, before), self._judged(loop, after))

    def _run(self, worker: _Worker, loop: Loop, **options: object) -> Result:
        return Result(**worker.ask("run", loop=str(loop), **options))

    def _judged(self, loop: Loop, result: Result) -> Result:
        if result.verdict == CANNOT_RUN:
            raise BenchError(f"cannot run '{loop}': {result.detail}")
        if result.verdict != RIGHT:
            return result
        wrong = self._unpatched.ask("judge", loop=str(loop), readings=result.readings)
        if not wrong:
            return result
        name = max(wrong)  # the final weights, if they are among them
        return result._replace(verdict=SILENT, detail=f"{name}: {wrong[name]}", wrong=list(wrong))


@contextlib.contextmanager
def bench(
    environment: Environment, framework: str, source: Path, patches: Sequence[str] = ()
) -> Iterator[Bench]:
    """`source` is a `sources.snapshot()`. `patches` are applied besides the default ones."""
    with contextlib.ExitStack() as stack:
        unpatched, patched = (
            stack.enter_context(_worker(environment, source, [framework, side, *patches]))
            for side in ("unpatched", "patched")
        )
        yield Bench(unpatched, patched)


@contextlib.contextmanager
def _worker(environment: Environment, source: Path, arguments: list[str]) -> Iterator[_Worker]:
    variables = environment.variables(HF_HUB_OFFLINE="1")
    variables["PYTHONPATH"] = f"{source}{os.pathsep}{variables['PYTHONPATH']}"
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # else every fork compiles what it imports
    with Supervisor(isolated(variables, patched=False)) as supervisor:  # until `ranks.apply`
        command = [environment.python, "-m", "tools.loops.inside.worker", *arguments]
        worker = _Worker(supervisor.spawn(command, piped=True), supervisor)
        try:
            yield worker
        finally:
            with contextlib.suppress(BrokenPipeError):
                worker.requests.close()
            list(supervisor.events(seconds=2))  # it ends its crews once its input has ended
