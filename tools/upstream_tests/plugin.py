"""The pytest plugin, inside the stack. It starts each test's ranks, and records each outcome."""

from __future__ import annotations

import collections
import importlib
import json
import random
import time
import traceback
import types
from pathlib import Path
from typing import Any, Callable

import numpy
import pytest
import torch

import trainfix
from tools.loops.inside.crew import Crew
from tools.upstream_tests import hardware, kernels
from trainfix.core.report import APPLIED
from trainfix.repros.deepspeed import _start
from trainfix.repros.kit.reproducer import Rank

PLAN = json.loads(Path("plan.json").read_text())
OUTCOMES = Path("outcomes.jsonl").resolve()
PATIENCE = 50  # glances; some of these tests sleep

trainfix.apply()  # on the unpatched side, a variable turns this off
trainfix.apply(*PLAN["patches"])
_start.prepare()
kernels.install()
hardware.install()


def launch(test: Any, ranks: int, *_: Any) -> None:
    """Forks, not new interpreters; and a hang fails one test, where theirs ends the session."""

    def start(rank: Rank) -> Callable[[Any], Any]:
        if test.init_distributed:
            _start.join(rank)
        _seed(rank.number)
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


def _seed(number: int) -> None:
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(number)


_common: Any = importlib.import_module("unit.common")
_common.DistributedExec._launch_procs = launch
_common.time = types.SimpleNamespace(time=time.time, sleep=lambda seconds: None)  # between tests


def _record(**row: object) -> None:
    with OUTCOMES.open("a") as outcomes:
        print(json.dumps(row), file=outcomes)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    variants = collections.defaultdict(list)
    for item in items:
        if not any(part in item.nodeid for part in PLAN["left_out"]):
            variants[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for name, all_of_them in variants.items():
        count = min(PLAN["variants"] or len(all_of_them), len(all_of_them))
        kept.update(random.Random(name).sample(all_of_them, count))
    items[:] = [item for item in items if item in kept]
    _record(applied=[entry.id for entry in trainfix.status() if entry.state == APPLIED])


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: Any) -> bool:
    """A test with no ranks of its own may start a process group, which later forks must not get."""
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    test = types.SimpleNamespace(init_distributed=True, run=pyfuncitem.obj)
    test._fixture_kwargs = arguments
    launch(test, 1)
    return True


def pytest_runtest_setup() -> None:
    _seed(0)


def pytest_runtest_logreport(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.when == "call" or not report.passed:
        _record(test=report.nodeid, outcome=report.outcome, why=report.longreprtext[-2000:])


def pytest_collectreport(report: pytest.CollectReport) -> None:
    pytest_runtest_logreport(report)
