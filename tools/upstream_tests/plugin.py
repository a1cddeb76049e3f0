"""The pytest plugin, inside the stack. It applies trainfix, and records each outcome."""

from __future__ import annotations

import collections
import json
import random
import re
import sys
from pathlib import Path

import pytest

import trainfix
from tools.upstream_tests.offline import refuse_other_hosts
from trainfix.core.report import APPLIED

PLAN = json.loads(Path("plan.json").read_text())
OUTCOMES = Path("outcomes.jsonl").resolve()
VARIANT = re.compile(r"\[.*|_\d+(_[^:]*)?$")  # as pytest and `parameterized` name them

sys.addaudithook(refuse_other_hosts)
trainfix.apply()  # on the unpatched side, a variable turns this off
trainfix.apply(*PLAN["patches"])


def seed(number: int) -> None:
    import numpy
    import torch

    for set_seed in (random.seed, numpy.random.seed, torch.manual_seed):
        set_seed(number)


def _record(**row: object) -> None:
    with OUTCOMES.open("a") as outcomes:
        print(json.dumps(row), file=outcomes)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    variants = collections.defaultdict(list)
    for item in items:
        if not any(part in item.nodeid for part in PLAN["left_out"]):
            variants[VARIANT.sub("", item.nodeid)].append(item)
    kept = set()
    for name, all_of_them in variants.items():
        count = min(PLAN["variants"] or len(all_of_them), len(all_of_them))
        kept.update(random.Random(name).sample(all_of_them, count))
    items[:] = [item for item in items if item in kept]
    _record(applied=[entry.id for entry in trainfix.status() if entry.state == APPLIED])


def pytest_runtest_setup() -> None:
    seed(0)


def pytest_runtest_logreport(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.when == "call" or not report.passed:
        _record(test=report.nodeid, outcome=report.outcome, why=report.longreprtext[-2000:])


def pytest_collectreport(report: pytest.CollectReport) -> None:
    pytest_runtest_logreport(report)


def pytest_sessionfinish() -> None:
    _record(triggered=[entry.id for entry in trainfix.status() if entry.triggered])
