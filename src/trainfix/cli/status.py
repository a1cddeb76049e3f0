"""Show the installed versions, and what trainfix.apply() would do with each patch.

It imports no framework, so a patch that applies here shows as pending. With --check, a child
process imports the frameworks and installs those patches: make that a Dockerfile's last line.

example:
  trainfix status --check
"""

from __future__ import annotations

import argparse
import itertools
import os
import platform

import trainfix
from trainfix.cli import _faults, _trial
from trainfix.cli._patches import declarations, placed_here
from trainfix.cli._terminal import (
    BOLD,
    FINDINGS,
    FINE,
    GREEN,
    RED,
    YELLOW,
    add_json_option,
    show,
    show_json,
    tell,
)
from trainfix.core import locate
from trainfix.core.faults import Fault, known_faults
from trainfix.core.gate import Placement, Versions
from trainfix.core.index import Index
from trainfix.core.judgement import as_reported, decide
from trainfix.core.report import (
    APPLIED,
    NOT_NEEDED,
    NOT_TESTED,
    OFF,
    PENDING,
    PROBLEMS,
    Entry,
    Report,
)
from trainfix.core.selection import Selection
from trainfix.core.settings import Settings
from trainfix.inputs import InputError

_STYLES = {**dict.fromkeys(PROBLEMS, RED), APPLIED: GREEN, NOT_TESTED: YELLOW}
_VERDICTS = {Placement.INSIDE: "affected", Placement.UNSURE: "may-be-affected"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if a patch is failed or unverified, or a variable is bad",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="install the patches in a child process; implies --strict",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="the time limit of that child (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.timeout > 0:
        raise InputError(f"--timeout is a positive number of seconds, not {arguments.timeout:g}")
    index = Index()
    settings = Settings(os.environ, index.ids)
    selection = Selection(index, settings, defaults=True)
    found = {one: as_reported(decide(index, one, selection)) for one in index.ids}
    pending = [entry.id for entry in found.values() if entry.state == PENDING]
    if arguments.check and pending:
        tell(f"installing {len(pending)} of {len(found)} patches in a child process")
        found.update(_trial.install(index, pending, arguments.timeout))
    report = Report(index, found.__getitem__)
    entries = sorted(report, key=lambda entry: not _matters_here(index, entry))
    known = known_faults()
    gates = [*(patch.affects for patch in declarations(index)), *(one.affects for one in known)]
    packages = {name for gate in gates for name in gate.packages}
    versions = locate.versions(sorted(packages, key=str.lower))
    faults = [one for one in known if one.affects.place(versions) is not Placement.OUTSIDE]
    if arguments.json:
        show_json(_as_json(versions, entries, faults, settings))
    else:
        _show(versions, entries)
        _show_faults(versions, faults)
    troubled = settings.problems or any(entry.state in PROBLEMS for entry in entries)
    strict = arguments.strict or arguments.check or settings.strict
    return FINDINGS if troubled and strict else FINE


def _matters_here(index: Index, entry: Entry) -> bool:
    return (placed_here(index, entry.id) if entry.state == OFF else entry).state != NOT_NEEDED


def _as_json(
    versions: Versions, entries: list[Entry], faults: list[Fault], settings: Settings
) -> object:
    return {
        "trainfix": trainfix.__version__,
        "python": platform.python_version(),
        "versions": versions,
        "patches": [
            {"id": one.id, "state": one.state, "reason": one.reason, "triggered": one.triggered}
            for one in entries
        ],
        "faults": [
            {**_faults.outline(one), "verdict": _VERDICTS[one.affects.place(versions)]}
            for one in faults
        ],
        "bad_variables": settings.problems,
    }


def _show(versions: Versions, entries: list[Entry]) -> None:
    show(f"trainfix {trainfix.__version__} on Python {platform.python_version()}")
    for package, version in versions.items():
        if version is not None:
            show(f"{package} {version or '(unknown version)'}", indent=2)
    for state, group in itertools.groupby(entries, key=lambda entry: entry.state):
        show()
        show(state, style=_STYLES.get(state, BOLD))
        for entry in group:
            show(f"{entry.id}: {entry.reason}", indent=2)


def _show_faults(versions: Versions, faults: list[Fault]) -> None:
    """Last, where the long list of patches that are not needed cannot push them out of sight."""
    if faults:
        show()
        show("known faults that no patch corrects", style=BOLD)
    for fault in faults:
        _faults.show_fault(fault, indent=2)
        if fault.affects.place(versions) is Placement.UNSURE:
            show(f"may not apply: this build cannot be placed against {fault.affects}", indent=4)
