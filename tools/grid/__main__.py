"""Train a grid against plain PyTorch, without trainfix and with it, and count the verdicts."""

from __future__ import annotations

import argparse
import sys

from tools import results
from tools.grid.suite import MODES, Stopped, Suite, suites
from tools.stacks.cache import BuildError
from tools.stacks.declaration import DataError
from trainfix.repros.kit.judge import faults
from trainfix.repros.kit.outcome import CRASH, HANG, RIGHT, SILENT, START_UP, Outcome, Run


def counts(run: Run) -> str:
    if run[-1].case == START_UP:
        return "the import fails"
    verdicts = [CRASH if outcome.verdict == HANG else outcome.verdict for outcome in run]
    return " / ".join(str(verdicts.count(verdict)) for verdict in (RIGHT, SILENT, CRASH))


def run_release(suite: Suite, release: str, options: argparse.Namespace) -> bool:
    """Print one row of the table, and on stderr what was found. Return whether it passed."""
    runs = suite.run_every_mode(release, options.seed, options.only, options.every)
    print(f"| {release} | {len(runs[-1])} | {' | '.join(map(counts, runs))} |", flush=True)
    is_whole = not options.only and options.every == 1
    if is_whole and not options.seed:
        figures = {"cases": len(runs[-1]), **dict(zip(MODES, map(counts, runs)))}
        device = "simulated GPUs" if any(outcome.gpu for outcome in runs[-1]) else "CPU"
        results.save(options.table, {"release": release, "device": device}, figures)
    remarks = suite.remarks(release, runs, is_whole)
    for mode, run in zip(MODES, runs if options.verbose else ()):
        for outcome in faults(run):
            _tell(release, mode, outcome, with_output=bool(options.only))
    for kind, outcome, fails in remarks:
        _tell(release, kind.upper() if fails else kind, outcome, with_output=bool(options.only))
    return not any(remark.fails for remark in remarks)


def _tell(release: str, kind: str, outcome: Outcome, with_output: bool) -> None:
    line = f"{release} {kind}: {outcome.case}: {outcome.verdict}: {outcome.detail[:200]}"
    line += f" (triggered: {', '.join(outcome.triggered)})" if outcome.triggered else ""
    print(line, *([outcome.output[-2000:]] if with_output else []), sep="\n", file=sys.stderr)


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="python dev.py grid", description=__doc__)
    parser.add_argument("grid", choices=sorted(suites()))
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="by default, every minor")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives another cover")
    parser.add_argument("--only", default="", metavar="REGEX", help="these cases, with output")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="each N-th case")
    parser.add_argument("--gpus", action="store_true", help="on simulated GPUs")
    parser.add_argument("--verbose", action="store_true", help="list the faults of every mode")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every takes a number from 1 on")
    suite = suites()[options.grid].on_gpus() if options.gpus else suites()[options.grid]
    options.table = f"grid-{options.grid}"
    print(f"| {suite.library} | cases | {' | '.join(MODES)} |\n|---|---|---|---|")
    try:
        passed = [
            run_release(suite, release, options) for release in options.releases or suite.releases()
        ]
    except (BuildError, DataError, Stopped) as error:
        return str(error)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
