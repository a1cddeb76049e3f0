"""Run generated training loops unpatched, patched and in plain PyTorch. See docs/loops.md."""

from __future__ import annotations

import argparse
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import Iterator, Sequence

from tools import results
from tools.loops import plan, report, sources
from tools.loops.bench import Bench, BenchError, bench
from tools.loops.generate import generate
from tools.loops.jobs import DEEPSPEED, FRAMEWORKS
from tools.loops.loop import Loop
from tools.loops.plan import Target
from tools.loops.search import Group, Harvest, search
from tools.loops.spelling import SpellingError
from tools.loops.verdicts import NOTES, VIOLATIONS
from tools.stacks.cache import BuildError

SHRINKS = 20


def parser() -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(prog="dev.py loops", description=__doc__)
    add = found.add_argument
    add("releases", nargs="*", help="of DeepSpeed, or each STACK[+PIN...]; default: the whole plan")
    add("--framework", choices=FRAMEWORKS, help="default: all, or with releases, deepspeed")
    add("--seed", default="0")
    add("--count", type=_positive, default=150, help="loops in each environment (%(default)s)")
    add("--jobs", type=_positive, default=os.cpu_count(), help="environments at a time")
    add("--patch", action="append", default=[], metavar="ID", help="also apply this opt-in patch")
    add("--source", default=str(sources.ROOT / "src"), help="the src folder or the commit to test")
    add("--replay", action="append", metavar="LOOP", help="run this loop, not generated ones")
    add("--having", metavar="TEXT", help="generate only loops whose spelling holds this")
    add("--list", action="append", default=[], choices=NOTES, help="show these, as violations are")
    add(
        "--shrink", type=int, metavar="N", help=f"groups to shrink in each ({SHRINKS}; replayed: 0)"
    )
    add("--fresh", action="store_true", help="new ranks for every loop")
    add("--traces", action="store_true", help="print the traceback of a crash")
    add("--figures", type=Path, metavar="FILE", help="write the counts there, as JSON")
    return found


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def targets_of(options: argparse.Namespace) -> list[Target]:
    frameworks = [options.framework] if options.framework else []
    if options.replay:
        frameworks = list({Loop.parse(spelled).job.framework: None for spelled in options.replay})
    if options.releases:
        chosen = frameworks or [DEEPSPEED]
        return [
            Target.of(framework, release) for framework in chosen for release in options.releases
        ]
    return [
        target
        for framework in frameworks or FRAMEWORKS
        for target in plan.default_targets(framework)
    ]


def generated(options: argparse.Namespace, target: Target, on: Bench) -> Iterator[Loop]:
    """A loop depends on the seed, its number and the environment, and on nothing else."""
    given = 0
    for number in range(1000 * options.count):
        loop = generate(f"{options.seed}/{target}/{number}", target.framework, on.release)
        if given == options.count:
            return
        has_its_types = target.environment.standin or not loop.job.is_fp16  # a CPU may lack it
        if has_its_types and (options.having or "") in str(loop):
            given += 1
            yield loop
    if not given:
        raise LookupError(f"no loop for {target} holds {options.having!r}")


def examine(
    options: argparse.Namespace, target: Target, source: Path, stopped: threading.Event
) -> Harvest:
    def show(group: Group) -> None:
        print(report.describe(target, group, options.traces), flush=True)

    with bench(target.environment, target.framework, source, options.patch) as on:
        if options.replay:
            loops = map(Loop.parse, options.replay)
            harvest = Harvest()
            for loop in (loop for loop in loops if loop.job.framework == target.framework):
                harvest += search(
                    on, [loop], {*VIOLATIONS, *NOTES}, options.shrink or 0, True, show
                )
        else:
            shrinks = SHRINKS if options.shrink is None else options.shrink
            listed = {*VIOLATIONS, *options.list}
            drawn = takewhile(lambda _: not stopped.is_set(), generated(options, target, on))
            harvest = search(on, drawn, listed, shrinks, options.fresh, show)
    for loop in harvest.unsteady:
        print(f"unsteady, a violation only in ranks that had run other loops: {loop}")
    print(report.summary(str(target), report.figures(harvest)), flush=True)
    return harvest


def run(options: argparse.Namespace) -> int:
    targets = targets_of(options)
    if options.figures and not options.figures.parent.is_dir():
        raise LookupError(f"there is no folder {options.figures.parent} for the figures")
    stopped = threading.Event()
    with sources.snapshot(options.source) as source, ThreadPoolExecutor(options.jobs) as pool:
        try:
            harvests = list(
                pool.map(lambda target: examine(options, target, source, stopped), targets)
            )
        finally:
            stopped.set()  # an error or an interrupt ends the other environments too
    total = report.figures(sum(harvests, Harvest()))
    if len(targets) > 1:
        print(report.summary(f"all {len(targets)} environments", total))
    if vars(options) == vars(parser().parse_args([])):  # the whole plan, as it stands
        meanings = {**VIOLATIONS, **NOTES}
        rows = (
            {"finding": f"`{name}`", "meaning": meanings[name], "loops": f"{count:,}"}
            for name, count in total["findings"].items()
        )
        results.save("loops", {}, *rows)
    if options.figures:
        each = {str(target): report.figures(harvest) for target, harvest in zip(targets, harvests)}
        recorded = {"seed": options.seed, "patches": options.patch, **total, "environments": each}
        options.figures.write_text(json.dumps(recorded, indent=1) + "\n")
    return 1 if total["violations"] else 0


def main(arguments: Sequence[str]) -> int:
    try:
        return run(parser().parse_intermixed_args(arguments))
    except (BenchError, BuildError, LookupError, SpellingError) as error:
        print(f"dev.py loops: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
