"""Run cases in forks of a process that has imported the frameworks once, unpatched.

A case that several reproducers share runs once under each set of patches.
"""

import importlib
import json
import os
import tempfile
from functools import partial
from pathlib import Path

from trainfix.repros.kit import driver
from trainfix.repros.kit.outcome import CRASH, Outcome
from trainfix.repros.kit.processes import MARK

_outcomes = {}


def load(module):
    """The reproducer, ready to fork, or None if it starts only in a fresh, patched process."""
    try:
        reproducer = importlib.import_module(module).repro
        reproducer.prepare()
    except Exception:
        return None
    return reproducer


def run(module, reproducer, patches, healthy, only=None):
    cases = [case for case in reproducer.cases.values() if healthy or not case.healthy]
    keys = {
        case.name: (_identity(case), *sorted(patches))
        for case in cases
        if only is None or case.name in only
    }
    missing = [name for name, key in keys.items() if key not in _outcomes]
    if missing:
        ended = {one.case: one for one in _in_fork(module, sorted(patches), missing)}
        for name in missing:
            died = ended.get(driver.START_UP) or Outcome(name, CRASH, "the driver died")
            _outcomes[keys[name]] = ended.get(name, died)
    return [
        _outcomes[key]._replace(case=name, healthy=reproducer.cases[name].healthy)
        for name, key in keys.items()
    ]


def _identity(case):
    body = case.body
    spelled = (body.func, repr((body.args, body.keywords))) if isinstance(body, partial) else body
    return case.ranks, spelled


def _in_fork(module, patches, cases):
    with tempfile.TemporaryDirectory(prefix="trainfix-") as name:
        folder = Path(name)
        plan = {"module": module, "patches": patches, "defaults": False, "cases": cases}
        (folder / "plan.json").write_text(
            json.dumps({**plan, "exactly": True, "parent": os.getpid()})
        )
        (folder / "events.jsonl").touch()
        child = os.fork()
        if child == 0:
            try:
                os.environ.update({MARK: folder.name, "TMPDIR": name})
                driver.main(name)
            finally:
                os._exit(1)
        os.waitpid(child, 0)
        events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
        return [Outcome(**event["outcome"]) for event in events if "outcome" in event]
