"""Watch a job's first steps, and say whether it trains right.

It runs the command with the default patches, holds its first optimizer steps to the arithmetic of
training, and ends it. The exit code is 0 if nothing was found, 1 for a finding, and 2 if it could
not check.

example:
  trainfix check -- python train.py
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from trainfix.checking import wording
from trainfix.checking.verdict import RULES, judge
from trainfix.cli import _job
from trainfix.cli._terminal import BAD_USE, FINDINGS, FINE, show
from trainfix.core.settings import DEFAULT_STEPS, MOST_STEPS, steps_in
from trainfix.inputs import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [-h] [--steps N]\n"
        "       [--unpatched] [--ignore RULE]\n"
        "       [--json FILE] -- COMMAND..."
    )
    parser.add_argument(
        "--steps", type=_steps, default=DEFAULT_STEPS, metavar="N", help="by default %(default)s"
    )
    parser.add_argument("--unpatched", action="store_true", help="run it with no patch")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        choices=RULES,
        metavar="RULE",
        help=f"leave out one of {', '.join(RULES)}; may be repeated",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report there")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )


def _steps(typed: str) -> int:
    steps = steps_in(typed)
    if not steps:
        raise argparse.ArgumentTypeError(f"takes a whole number from 1 to {MOST_STEPS}")
    return steps


def run(arguments: argparse.Namespace) -> int:
    target = arguments.json
    if target and (
        target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK)
    ):
        raise InputError(f"cannot write the report to {target}")
    processes, trouble = _job.watch(arguments.command, arguments.steps, arguments.unpatched)
    verdict = judge(processes, arguments.ignore, trouble)
    for line in wording.lines_of(verdict):
        is_rule = line.startswith(tuple(f"  {rule} " for rule in RULES))
        show(line.lstrip(), indent=len(line) - len(line.lstrip()), hang=23 if is_rule else 2)
    if target:
        try:
            target.write_text(json.dumps(verdict.as_json(), indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write the report to {target}: {error.strerror}") from error
    return FINDINGS if verdict.findings else BAD_USE if verdict.trouble else FINE
