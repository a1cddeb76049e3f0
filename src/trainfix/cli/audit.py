"""List the known bugs that a set of pins has, with a patch or without.

It reads requirements, project and lock files, Dockerfiles, package lists, pasted reports, and a
past run's folder or model card; with no file, this Python. None of the packages need be installed.
The exit code is 1 if they are or may be affected, or if something could not be audited.

example:
  trainfix audit requirements.txt
  pip freeze | trainfix audit -
  trainfix audit --config ds.json
"""

from __future__ import annotations

import argparse
import os
from typing import Sequence

from trainfix.audit import configuration, sources
from trainfix.audit.assessment import Assessment, Options
from trainfix.audit.pin import package_key
from trainfix.cli import _audit_json, _audit_text, _patches
from trainfix.cli._terminal import FINDINGS, FINE, add_json_option, show_json, tell
from trainfix.core.errors import nearest
from trainfix.core.index import Index
from trainfix.core.selection import Selection
from trainfix.core.settings import Settings
from trainfix.inputs import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="a file of pins, or - for stdin")
    add_json_option(parser)
    parser.add_argument("--all", action="store_true", help="every finding, with its details")
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="a DeepSpeed, accelerate or Trainer configuration: set aside what it cannot meet",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="ID",
        help="set aside this finding, or this thing that is not audited",
    )
    parser.add_argument(
        "--uncovered", action="store_true", help="list and fail only what no selected patch covers"
    )


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    bugs = _patches.findings_among(_patches.declarations(index))
    packages = {name for bug in bugs for name in bug.affects.packages}
    readings = sources.read(arguments.files, packages)
    settings = Settings(os.environ, index.ids)
    selection = Selection(index, settings, defaults=True)
    ignored = [name.strip() for names in arguments.ignore for name in names.split(",")]
    options = Options(
        lacking=configuration.lacking(arguments.config, tell),
        ignored={*filter(None, ignored), *arguments.ignore},
        is_selected=lambda patch: selection.why_off(patch.id, patch) is None,
        forced=settings.forced,
    )
    found = Assessment(readings, bugs, options)
    known = [*index.ids, *(bug.id for bug in bugs), *found.libraries]
    _require_known(arguments.ignore, [*known, *(gap.name for gap in found.gaps)])
    if arguments.json:
        show_json(_audit_json.described(found))
    else:
        _audit_text.show_assessment(found, arguments.all, arguments.uncovered)
    return FINDINGS if found.fails(arguments.uncovered) else FINE


def _require_known(typed: Sequence[str], known: Sequence[str]) -> None:
    """A misspelt id would ignore nothing, and say nothing."""
    keys = set(map(package_key, known))
    for names in (name for name in typed if package_key(name) not in keys):
        for name in filter(None, map(str.strip, names.split(","))):
            if package_key(name) not in keys:
                hint = nearest(name.lower(), known)
                raise InputError(f"--ignore: nothing is called {name!r}; did you mean {hint!r}?")
