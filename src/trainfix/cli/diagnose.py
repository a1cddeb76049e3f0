"""Find known errors in training logs, and name the patch for each.

Logs may be compressed, and of any size. The exit code is 0 if it names a patch, and 1 if it
finds none. A silent bug leaves no error in a log: `trainfix audit` finds those.

example:
  trainfix diagnose slurm-1234.out
"""

from __future__ import annotations

import argparse

from trainfix.cli import _patches
from trainfix.cli._terminal import FINDINGS, FINE, add_json_option, printable, show, show_json, tell
from trainfix.core.index import Index
from trainfix.core.report import Entry
from trainfix.diagnosis import stream
from trainfix.diagnosis.search import Search, Sighting
from trainfix.inputs import label

_APPLICABLE_FIRST = (True, None, False)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log file, or - for stdin")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    sightings = _search(Search(_patches.declarations(index)), arguments.logs)
    found = [(one, _patches.placed_here(index, one.patch.id)) for one in sightings]
    found.sort(key=lambda pair: _importance(*pair))
    if arguments.json:
        show_json({"findings": [_as_json(*pair) for pair in found]})
    elif found:
        for pair in found:
            _show(*pair)
        show("`trainfix explain ID` gives the cause and the fix.")
    else:
        show("No known error found. Silent bugs leave none: try `trainfix audit`.")
    return FINE if found else FINDINGS


def _search(search: Search, logs: list[str]) -> list[Sighting]:
    damage = []
    for path in dict.fromkeys(logs):
        try:
            search.read(label(path), stream.blocks(path))
        except stream.DamagedLog as error:
            damage.append(error)
    sightings = search.sightings()
    if damage and not sightings:  # "none found" would be a guess
        raise damage[0]
    for problem in damage:
        tell(f"trainfix: {problem}")
    return sightings


def _importance(sighting: Sighting, here: Entry) -> tuple[int, bool, int, str]:
    applicable = _APPLICABLE_FIRST.index(_patches.applies(here))
    return applicable, not sighting.traced, sighting.line, here.id


def _as_json(sighting: Sighting, here: Entry) -> object:
    return {
        **_patches.outline(sighting.patch),
        "file": sighting.log,
        "line": sighting.line,
        "text": printable(sighting.excerpt),
        "error": sighting.error,
        "traced": sighting.traced,
        "applies": _patches.applies(here),
        "reason": here.reason,
    }


def _show(sighting: Sighting, here: Entry) -> None:
    patch = sighting.patch
    _patches.show_heading(patch)
    show(f"{sighting.log}:{sighting.line}: {sighting.excerpt}", indent=2)
    if not sighting.traced:
        show(f"matched by its text alone: no traceback through {patch.library}", indent=2)
    show(f"affects: {patch.affects}", indent=2)
    _patches.show_applies(here)
    _patches.show_opt_in(patch)
    show()
