"""Train with public programs, without trainfix and with it, and compare with plain PyTorch."""

from __future__ import annotations

import argparse
import sys
from typing import Sequence

from tools.downstream.programs import PROGRAMS
from tools.grid.__main__ import run_release
from tools.grid.suite import MODES, Stopped
from tools.stacks.cache import BuildError
from tools.stacks.declaration import DataError


def main(arguments: Sequence[str]) -> int | str:
    parser = argparse.ArgumentParser(prog="python dev.py downstream", description=__doc__)
    every = ", ".join(PROGRAMS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {every}")
    parser.add_argument("--only", default="", metavar="REGEX", help="these cases, with output")
    parser.add_argument("--verbose", action="store_true", help="also list the faults it cures")
    parser.set_defaults(seed=0, every=1, table="downstream")
    options = parser.parse_args(arguments)
    for unknown in sorted({*options.names} - {*PROGRAMS}):
        parser.error(f"no program is named {unknown!r}; there are: {every}")
    print("Each cell counts the cases that are right / silently wrong / crash.\n")
    print(f"| program | cases | {' | '.join(MODES)} |\n|---|---|---|---|")
    try:
        passed = [run_release(PROGRAMS[name], name, options) for name in options.names or PROGRAMS]
    except (BuildError, DataError, Stopped) as error:
        return str(error)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
