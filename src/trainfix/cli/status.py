"""Show the installed versions, and what trainfix.apply() would do with each patch.

It imports no framework, so a patch that applies here shows as pending.

example:
  trainfix status --strict
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import platform

import trainfix
from trainfix.cli._terminal import FINDINGS, FINE, show
from trainfix.core import locate
from trainfix.core.index import Index
from trainfix.core.judgement import forecast, judge
from trainfix.core.report import NOT_NEEDED, OFF, PROBLEMS, Entry, Report
from trainfix.core.selection import Selection
from trainfix.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if a patch is failed or unverified, or a variable is bad",
    )


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    settings = Settings(os.environ, index.ids)
    selection = Selection(index, settings, defaults=True)
    report = Report(index, lambda patch_id: forecast(index, patch_id, selection))
    entries = sorted(report, key=lambda entry: not _matters_here(index, entry))
    packages = (name for one in index.ids for name in index.load(one).affects.packages)
    versions = locate.versions(sorted(set(packages), key=str.lower))
    if arguments.json:
        print(json.dumps(_as_json(versions, entries, settings), indent=2))
    else:
        _show(versions, entries)
    troubled = settings.problems or any(entry.state in PROBLEMS for entry in entries)
    return FINDINGS if troubled and (arguments.strict or settings.strict) else FINE


def _matters_here(index: Index, entry: Entry) -> bool:
    if entry.state == OFF:
        return judge(index.load(entry.id), forced=False, can_probe=False).state != NOT_NEEDED
    return entry.state != NOT_NEEDED


def _as_json(versions: dict[str, str | None], entries: list[Entry], settings: Settings) -> object:
    return {
        "trainfix": trainfix.__version__,
        "python": platform.python_version(),
        "versions": versions,
        "patches": [
            {"id": one.id, "state": one.state, "reason": one.reason, "triggered": one.triggered}
            for one in entries
        ],
        "bad_variables": settings.problems,
    }


def _show(versions: dict[str, str | None], entries: list[Entry]) -> None:
    show(f"trainfix {trainfix.__version__} on Python {platform.python_version()}")
    for package, version in versions.items():
        if version is not None:
            show(f"{package} {version or '(unknown version)'}", indent=2)
    for state, group in itertools.groupby(entries, key=lambda entry: entry.state):
        show()
        show(state)
        for entry in group:
            show(f"{entry.id}: {entry.reason}", indent=2)
