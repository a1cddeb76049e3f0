"""Run DeepSpeed's own tests without and with trainfix. None may go from pass to fail."""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Sequence

from tools.evidence.releases import releases_of
from tools.loops import sources
from tools.stacks.cache import BuildError
from tools.stacks.declaration import read_toml
from tools.stacks.environment import Environment
from tools.upstream_tests import tally
from tools.upstream_tests.tally import Outcome
from trainfix.core.gate import release_of
from trainfix.repros.kit.runner import isolated
from trainfix.repros.kit.supervisor import Supervisor

SUITE: dict[str, Any] = read_toml(Path(__file__).with_name("deepspeed.toml"), dict)
PYTEST = ("pytest==8.3.5", "pluggy==1.5.0", "iniconfig==2.0.0")  # the suite breaks on pytest 8.4


class SuiteError(Exception):
    """The comparison could not be made."""


def parser() -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(prog="dev.py upstream", description=__doc__)
    add = found.add_argument
    add("release", help="of DeepSpeed, 0.14.1 or later")
    add("checkout", type=Path, help="a checkout of that release, or its tests folder")
    add("tests", nargs="*", help="such as unit/runtime/test_no_sync_ctxt.py; default: a slice")
    add("--variants", type=int, default=0, metavar="N", help="at most so many of each test")
    add("--patch", action="append", default=[], metavar="ID", help="also apply this opt-in patch")
    add("--source", default=str(sources.ROOT / "src"), help="the src folder or the commit to test")
    add("--jobs", type=int, choices=(1, 2), default=2, help="sides at a time")
    add("--outcomes", type=argparse.FileType("w"), metavar="FILE", help="write them all, as JSON")
    return found


def tests_folder(checkout: Path, release: str) -> Path:
    folders = [one for one in (checkout / "tests", checkout) if (one / "unit/common.py").exists()]
    if not folders:
        raise SuiteError(f"{checkout} is neither a checkout of DeepSpeed nor its tests folder")
    stamp = folders[0].resolve().parent / "version.txt"
    if stamp.exists() and stamp.read_text().strip() != release:
        raise SuiteError(f"{stamp} says {stamp.read_text().strip()}, not {release}")
    return folders[0]


def environment_of(release: str) -> Environment:
    found = releases_of("deepspeed").environment(release)
    if release_of(release) < (0, 14, 1):
        raise SuiteError("before 0.14.1, DeepSpeed's tests need a GPU")
    return Environment(found.stack, (*found.pins, *PYTEST), found.standin)


def run_side(options: argparse.Namespace, source: Path, patched: bool) -> dict[str, Outcome]:
    environment = environment_of(options.release)
    variables = environment.variables(CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1", CXX="false")
    variables.update(TORCHDYNAMO_DISABLE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    with Supervisor(isolated(variables, patched)) as supervisor:
        # A copy, because their conftest.py puts the checkout's own deepspeed first on the path.
        tests = supervisor.folder
        shutil.copytree(tests_folder(options.checkout, options.release), tests, dirs_exist_ok=True)
        path = os.pathsep.join([str(source), variables["PYTHONPATH"], str(tests)])
        plan = {"patches": options.patch, "variants": options.variants, **SUITE}
        (tests / "plan.json").write_text(json.dumps(plan))
        usual = sorted(str(path) for file in SUITE["files"] for path in tests.rglob(file))
        pytest = [environment.python, "-m", "pytest", "-p", "tools.upstream_tests.plugin"]
        pytest += ["--continue-on-collection-errors", "--tb=short", *(options.tests or usual)]
        supervisor.spawn(pytest, {"PYTHONPATH": path})
        list(supervisor.events(math.inf))  # the plugin limits each test's time
        written = tests / "outcomes.jsonl"
        if not {0, 1} >= set(supervisor.exits.values()) or not written.exists():
            raise SuiteError(f"pytest {supervisor.ending()}\n{supervisor.output[-4000:]}")
        return _outcomes(list(map(json.loads, written.read_text().splitlines())), patched)


def _outcomes(rows: list[dict[str, Any]], patched: bool) -> dict[str, Outcome]:
    applied = [patch for row in rows for patch in row.get("applied", ())]
    side = "patched" if patched else "unpatched"
    if bool(applied) != patched:
        raise SuiteError(f"the {side} side ran with {len(applied)} patches")
    found = {row["test"]: Outcome(row["outcome"], row["why"]) for row in rows if "test" in row}
    print(f"{side}: {len(found)} tests, {len(applied)} patches", flush=True)
    return found


def run(options: argparse.Namespace) -> int:
    tests_folder(options.checkout, options.release)  # before anything is built
    with sources.snapshot(options.source) as source, ThreadPoolExecutor(options.jobs) as pool:
        before, after = pool.map(lambda side: run_side(options, source, side), (False, True))
    if options.outcomes:
        json.dump({"unpatched": before, "patched": after}, options.outcomes, indent=1)
    kinds = tally.compare(before, after, SUITE["reasons"])
    for test in kinds.get(tally.EXPLAINED, ()):
        print(f"{tally.EXPLAINED}: {test}\n  {tally.reason_for(test, SUITE['reasons'])}")
    for test in kinds.get(tally.BROKEN, ()):
        print(f"{tally.BROKEN}: {test}", *after.get(test, tally.MISSING), sep="\n")
    for kind, tests in kinds.items():
        print(f"{len(tests):5} {kind}")
    if not any(one.outcome == tally.PASSED for one in before.values()):
        raise SuiteError("no test passed without trainfix, so there was nothing to check")
    return 1 if tally.BROKEN in kinds else 0


def main(arguments: Sequence[str]) -> int:
    try:
        return run(parser().parse_intermixed_args(arguments))
    except (BuildError, LookupError, SuiteError) as error:
        print(f"dev.py upstream: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
