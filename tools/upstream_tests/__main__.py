"""Run a library's own tests without and with trainfix. None may go from pass to fail."""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Sequence

from tools import results
from tools.loops import sources
from tools.stacks.cache import BuildError
from tools.upstream_tests import finding, libraries, tally
from tools.upstream_tests.libraries import Library, SuiteError
from tools.upstream_tests.tally import Outcome
from trainfix.repros.kit.runner import isolated
from trainfix.repros.kit.supervisor import Supervisor

VARIABLES = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TORCHDYNAMO_DISABLE"), "1"),
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "CXX": "false",
}
TEST_SECONDS = 600


def parser() -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(prog="dev.py upstream", description=__doc__)
    add = found.add_argument
    add("library", choices=libraries.names())
    add("tests", nargs="*", help="paths in its tests folder; default: those of its data file")
    add("--release", help="default: that of its data file")
    add("--checkout", type=Path, help="of that release, or its tests folder")
    add("--variants", type=int, metavar="N", help="at most so many of each test; 0 for all")
    add("--patch", action="append", default=[], metavar="ID", help="also apply this opt-in patch")
    add("--source", default=str(sources.ROOT / "src"), help="the src folder or the commit to test")
    add("--jobs", type=int, choices=(1, 2), default=2, help="sides at a time")
    add("--outcomes", type=argparse.FileType("w"), metavar="FILE", help="write them all, as JSON")
    return found


def run_side(
    library: Library, found: Path, options: argparse.Namespace, source: Path, patched: bool
) -> dict[str, Outcome]:
    environment = library.environment()
    variables = environment.variables(**VARIABLES)
    with Supervisor(isolated(variables, patched)) as supervisor:
        # A copy, because a conftest.py may put the checkout's own library first on the path.
        tests = supervisor.folder / "tests"
        shutil.copytree(found, tests)
        path = [str(source), variables["PYTHONPATH"]]
        if library.is_package:
            (tests / "__init__.py").touch()  # a source release leaves it out
        else:
            path.append(str(tests))
        variants = library.variants if options.variants is None else options.variants
        plan = {"patches": options.patch, "variants": variants, "left_out": library.left_out}
        (supervisor.folder / "plan.json").write_text(json.dumps(plan))
        usual = sorted(path for file in library.files for path in tests.rglob(file))
        chosen = [str(tests / test) for test in options.tests or usual or [library.landmark]]
        pytest = [environment.python, "-m", "pytest", f"--rootdir={tests}", "--tb=short"]
        for plugin in ("pytest_timeout", "tools.upstream_tests.plugin", *library.plugins):
            pytest += ["-p", plugin]
        pytest += [f"--timeout={TEST_SECONDS}", "--continue-on-collection-errors", *chosen]
        supervisor.spawn(pytest, {"PYTHONPATH": os.pathsep.join(path)})
        list(supervisor.events(math.inf))
        written = supervisor.folder / "outcomes.jsonl"
        if not {0, 1} >= set(supervisor.exits.values()) or not written.exists():
            raise SuiteError(f"pytest {supervisor.ending()}\n{supervisor.output[-4000:]}")
        return _outcomes(list(map(json.loads, written.read_text().splitlines())), patched)


def _outcomes(rows: list[dict[str, Any]], patched: bool) -> dict[str, Outcome]:
    applied = [patch for row in rows for patch in row.get("applied", ())]
    side = "patched" if patched else "unpatched"
    if bool(applied) != patched:
        raise SuiteError(f"the {side} side ran with {len(applied)} patches")
    found = {row["test"]: Outcome(row["outcome"], row["why"]) for row in rows if "test" in row}
    triggered = ", ".join(patch for row in rows for patch in row.get("triggered", ()))
    counts = f"{side}: {len(found)} tests, {len(applied)} patches"
    print(f"{counts}; triggered: {triggered}" if triggered else counts, flush=True)
    return found


def run(options: argparse.Namespace) -> int:
    library = libraries.load(options.library, options.release)
    found = finding.tests_folder(library, options.checkout)
    with sources.snapshot(options.source) as source, ThreadPoolExecutor(options.jobs) as pool:
        before, after = pool.map(partial(run_side, library, found, options, source), (False, True))
    if options.outcomes:
        with options.outcomes as file:
            json.dump({"unpatched": before, "patched": after}, file, indent=1)
    kinds = tally.compare(before, after, library.reasons)
    for test in kinds.get(tally.EXPLAINED, ()):
        print(f"{tally.EXPLAINED}: {test}\n  {tally.reason_for(test, library.reasons)}")
    for test in kinds.get(tally.BROKEN, ()):
        print(f"{tally.BROKEN}: {test}", *after.get(test, tally.MISSING), sep="\n")
    for kind, tests in kinds.items():
        print(f"{len(tests):5} {kind}")
    if not any(result.outcome == tally.PASSED for result in before.values()):
        raise SuiteError("no test passed without trainfix, so there was nothing to check")
    if not (options.tests or options.patch or options.outcomes) and options.variants is None:
        counts = {kind: f"{len(kinds.get(kind, ())):,}" for kind in (*tally.USUAL, *kinds)}
        results.save(
            "upstream-tests", {"library": library.name, "release": library.release}, counts
        )
    return 1 if tally.BROKEN in kinds else 0


def main(arguments: Sequence[str]) -> int:
    try:
        return run(parser().parse_intermixed_args(arguments))
    except (BuildError, LookupError, SuiteError) as error:
        print(f"dev.py upstream: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
