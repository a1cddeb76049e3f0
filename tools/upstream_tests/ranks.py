"""The pytest plugin that DeepSpeed's suite needs besides. It starts each test's ranks."""

from __future__ import annotations

import importlib
import time
import traceback
import types
from typing import Any, Callable

import pytest

from tools.loops.inside.crew import Crew
from tools.upstream_tests import hardware, kernels
from tools.upstream_tests.plugin import seed
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank

PATIENCE = 50  # glances; some of these tests sleep

startup.prepare()
kernels.install()
hardware.install()


def launch(test: Any, ranks: int, *_: Any) -> None:
    """Forks, not new interpreters; and a hang fails one test, where theirs ends the session."""

    def start(rank: Rank) -> Callable[[Any], Any]:
        if test.init_distributed:
            startup.join(rank)
        seed(rank.number)
        return lambda request: _run(test)

    crew = Crew(ranks, start, PATIENCE)
    try:
        answers = crew.ask(None, gives_up=lambda answer: answer[0] == "failed")
        died, output = crew.has_lost_a_rank, crew.output()
    finally:
        crew.end()
    said = dict(reversed(answers))
    if "failed" in said:
        pytest.fail(said["failed"], pytrace=False)
    if "skipped" in said:
        pytest.skip(said["skipped"])
    if len(answers) < ranks:
        pytest.fail(f"{output}\n{'a rank died' if died else 'it hangs'}", pytrace=False)


def _run(test: Any) -> tuple[str, str]:
    try:
        test.run(**test._fixture_kwargs)
    except pytest.skip.Exception as skip:
        return "skipped", str(skip)
    except (Exception, pytest.fail.Exception):
        return "failed", traceback.format_exc()
    return "passed", ""


_common: Any = importlib.import_module("unit.common")
_common.DistributedExec._launch_procs = launch
_common.time = types.SimpleNamespace(time=time.time, sleep=lambda seconds: None)  # between tests


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: Any) -> bool:
    """A test with no ranks of its own may start a process group, which later forks must not get."""
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    test = types.SimpleNamespace(init_distributed=True, run=pyfuncitem.obj)
    test._fixture_kwargs = arguments
    launch(test, 1)
    return True
