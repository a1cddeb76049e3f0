"""Run reproducers, unpatched and patched, over real releases, and report every inexact gate.

Each result is saved as it comes, and a second call runs only what is missing, was a problem, or
no longer suits its gate.
The exit code is 1 if a problem is left.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.stacks.cache import BuildError
from tools.sweep import plan
from tools.sweep.findings import CURED, NOT_RUN, PROBLEMS, UNAFFECTED
from tools.sweep.results import FILE, Results, finding_of
from trainfix.core.errors import UnknownPatchError
from trainfix.core.index import Index
from trainfix.repros.kit.runner import isolated

INDEX = Index()
_saving = threading.Lock()


def examine(environment, ids, results):
    """Return what kept the environment from running, if anything did."""
    try:
        python, variables = environment.python, environment.variables()
    except BuildError as error:
        return f"{environment.spelled}: {error}"
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory(prefix="trainfix-") as name, open(reading) as pipe:
        log = Path(name, "worker.log")
        with log.open("wb") as output:
            worker = subprocess.Popen(
                [python, "-m", "tools.sweep.worker", str(writing), *ids],
                env=isolated(variables, Path(name), patched=True),
                cwd=name,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
            )
        os.close(writing)
        for patch_id, versions, finding in map(json.loads, pipe):
            with _saving:
                results.add(patch_id, environment.spelled, versions, finding_of(*finding))
                results.save()
        if worker.wait():
            return f"{environment.spelled}: {log.read_text(errors='replace')[-2000:]}"
    print(f"swept {environment.spelled}", file=sys.stderr, flush=True)
    return None


def sweep(wanted, results, again, jobs):
    def is_due(patch_id, environment):
        return again or not results.is_settled(INDEX.load(patch_id), environment.spelled)

    due = {where: [one for one in ids if is_due(one, where)] for where, ids in wanted.items()}
    pool = ThreadPoolExecutor(jobs)
    try:
        runs = [pool.submit(examine, where, ids, results) for where, ids in due.items() if ids]
        return [run.result() for run in runs if run.result()]
    finally:
        pool.shutdown(cancel_futures=True)


def report(wanted, results):
    """Print all but the expected findings, then a count. Return whether there is a problem."""
    counts = collections.Counter()
    for environment, ids in wanted.items():
        for patch_id in ids:
            finding = results.findings.get((patch_id, environment.spelled))
            counts.update([finding.verdict] if finding else [])
            if finding and finding.verdict not in (CURED, UNAFFECTED, NOT_RUN):
                detail = f" ({finding.detail})" if finding.detail else ""
                print(f"{environment.spelled} {patch_id}: {finding.verdict}{detail}")
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return any(verdict in PROBLEMS for verdict in counts)


def arguments():
    parser = argparse.ArgumentParser(prog="python dev.py sweep", description=__doc__)
    parser.add_argument(
        "releases",
        nargs="*",
        metavar="RELEASE",
        help="such as deepspeed==0.20.3, or torch-1.8+horovod==0.21.3; default: the whole sweep",
    )
    parser.add_argument("--patch", action="append", metavar="ID", help="only this one; repeatable")
    parser.add_argument("--again", action="store_true", help="also run what is already recorded")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one a core")
    parser.add_argument("--results", type=Path, default=FILE, help="another data file")
    return parser.parse_args()


def main():
    options = arguments()
    patches = [INDEX.load(patch_id) for patch_id in INDEX.ids]
    try:
        INDEX.require(options.patch or ())
        wanted = {} if options.releases else plan.whole(patches)
        for release in options.releases:
            wanted.update(plan.one_release(patches, release))
        chosen = options.patch or INDEX.ids
        wanted = {where: [one for one in ids if one in chosen] for where, ids in wanted.items()}
        if not any(wanted.values()):
            raise LookupError("none of the named patches is for the named releases")
        results = Results(options.results)
        stopped = sweep(wanted, results, options.again, options.jobs)
    except (LookupError, OSError, ValueError, UnknownPatchError) as error:
        return f"sweep: {error}"
    has_problems = report(wanted, results)
    return "\n".join(["could not run:", *stopped]) if stopped else int(has_problems)


if __name__ == "__main__":
    sys.exit(main())
