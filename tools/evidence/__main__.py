"""The commands of dev.py that make and use the evidence. See docs/sweep.md."""

from __future__ import annotations

import argparse
import os
import sys

from tools.evidence import catalogue, plan, scaffold
from tools.evidence.code import INDEX
from tools.evidence.records import SHOWS_NOTHING, Record, all_records
from tools.evidence.releases import releases_of
from tools.evidence.sweep import Places, Sweep, by_environment
from tools.evidence.watch import edits_due
from tools.stacks.cache import BuildError
from tools.stacks.declaration import DataError
from trainfix.core.errors import TrainfixError
from trainfix.core.libraries import known_libraries


def new(options: argparse.Namespace) -> int:
    print(*scaffold.new(options.name), "Fill in each TODO, then: python dev.py prove ID", sep="\n")
    return 0


def prove(options: argparse.Namespace) -> int:
    INDEX.require(options.names)
    records = [Record(patch_id) for patch_id in dict.fromkeys(options.names)]
    is_well = _sweep(records, options)
    for record in records:
        for where in record.ci:
            if where in record.conclusions and record.conclusions[where].verdict in SHOWS_NOTHING:
                print(
                    f"{record.patch.id} did not run on {where}: {record.conclusions[where].detail}"
                )
                is_well = False
    return int(not is_well)


def sweep(options: argparse.Namespace) -> int:
    libraries = [releases_of(name).library for name in options.names or known_libraries()]
    return int(
        not _sweep(
            [record for record in all_records() if record.patch.library in libraries], options
        )
    )


def _sweep(records: list[Record], options: argparse.Namespace) -> bool:
    places: Places = options.places
    try:
        return Sweep(records, options.jobs).run(places, options.again)
    finally:
        catalogue.write()


def watch(options: argparse.Namespace) -> int:
    edits = []
    for library in [releases_of(name).library for name in options.names or known_libraries()]:
        own = [Record(patch_id) for patch_id in INDEX.ids if INDEX.libraries[patch_id] == library]
        edits += edits_due(library, own)
    print("\n- ".join(["Edits due:", *edits]) if edits else "No edit is due.")
    return int(bool(edits))


def build(options: argparse.Namespace) -> int:
    for where in by_environment(all_records(), lambda record: record.ci):
        where.variables()
    return 0


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python dev.py")
    commands = parser.add_subparsers(required=True)
    each = {
        command: commands.add_parser(command.__name__)
        for command in (new, prove, sweep, watch, build)
    }
    for command, own in each.items():
        own.set_defaults(run=command)
    commands.add_parser("catalogue").set_defaults(run=lambda _: catalogue.write())
    each[new].add_argument("name", metavar="LIBRARY-BUG")
    each[prove].add_argument("names", nargs="+", metavar="ID")
    for own in (each[sweep], each[watch]):
        own.add_argument("names", nargs="*", metavar="LIBRARY", help="default: all")
    for own in (each[prove], each[sweep]):
        own.set_defaults(places=plan.usual)
        for flag, places, meaning in (
            ("--all", plan.everywhere, "every release, and not only the edges and samples"),
            ("--edges", plan.at_edges, "no samples"),
            ("--gpus", plan.on_gpus, "only an affected release, on simulated GPUs"),
            ("--ci", lambda record: record.ci[:1], "only the release that CI runs"),
        ):
            own.add_argument(flag, dest="places", action="store_const", const=places, help=meaning)
        own.add_argument("--again", action="store_true", help="also run what is recorded")
        own.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one a core")
    return parser.parse_args()


if __name__ == "__main__":
    options = arguments()
    try:
        sys.exit(options.run(options))
    except (BuildError, DataError, TrainfixError) as error:
        print(f"dev.py: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
