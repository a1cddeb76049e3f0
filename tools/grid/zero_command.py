"""Train the grid on DeepSpeed releases, without trainfix and with it, and count the verdicts."""

from __future__ import annotations

import argparse

from tools.grid import running
from tools.grid.setups import EXCEPTIONS, setups
from tools.stacks.cache import BuildError
from trainfix.core.gate import parse
from trainfix.repros.kit import judge
from trainfix.repros.kit.outcome import FAULTS, RIGHT, Outcome, Run

VERDICTS = (RIGHT, *FAULTS)


def release(text: str) -> str:
    build = parse(text)
    if build is None or build.release < (0, 4):
        raise argparse.ArgumentTypeError(f"{text!r} is not a DeepSpeed release from 0.4.0 on")
    return text


def counts(outcomes: Run) -> str:
    verdicts = [outcome.verdict for outcome in outcomes]
    return " / ".join(str(verdicts.count(verdict)) for verdict in VERDICTS)


def run_release(name: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    """Print one row of the table. Return the lines about single cases, and whether it passed."""
    grid = setups(name, options.seed)
    before = [] if options.patched_only else running.run(name, grid, patched=False)
    after = running.run(name, grid, patched=True)
    unpatched = counts(before) if before else "not run"
    print(f"| {name} | {len(grid)} | {unpatched} | {counts(after)} |", flush=True)
    notes = [_note(name, "unpatched", fault) for fault in judge.faults(before)]
    notes = notes if options.verbose else []
    faults = [(setup, outcome) for setup, outcome in zip(grid, after) if outcome.verdict != RIGHT]
    notes += [
        _note(name, "listed" if setup in EXCEPTIONS else "FAILED", outcome)
        for setup, outcome in faults
    ]
    return notes, all(setup in EXCEPTIONS for setup, _ in faults)


def _note(name: str, kind: str, outcome: Outcome) -> str:
    return f"{name} {kind}: {outcome.case}: {outcome.verdict}: {outcome.detail[:200]}"


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="python dev.py grid", description=__doc__)
    parser.add_argument("releases", nargs="+", type=release, metavar="RELEASE")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives another cover")
    parser.add_argument("--patched-only", action="store_true", help="skip the unpatched runs")
    parser.add_argument("--verbose", action="store_true", help="also list the unpatched faults")
    options = parser.parse_args()
    heading = " / ".join(VERDICTS)
    print(f"| DeepSpeed | cases | unpatched: {heading} | patched: {heading} |\n|---|---|---|---|")
    try:
        results = [run_release(name, options) for name in options.releases]
    except (BuildError, running.Stopped) as error:
        return str(error)
    print("", *(note for notes, _ in results for note in notes), sep="\n")
    return 0 if all(passed for _, passed in results) else 1
