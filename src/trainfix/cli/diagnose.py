"""Find known errors in training logs, and name the patch for each.

It also knows trainfix's own lines. Logs may be compressed, and of any size. The exit code is 0 if
it names a patch, and 1 if it finds none. A silent bug leaves no error in a log: `trainfix audit`
and `trainfix check` find those.

example:
  trainfix diagnose slurm-1234.out
"""

from __future__ import annotations

import argparse
from typing import Sequence

from trainfix.cli import _patches
from trainfix.cli._terminal import FINDINGS, FINE, add_json_option, printable, show, show_json, tell
from trainfix.core.index import Index
from trainfix.core.report import Entry
from trainfix.core.settings import variable
from trainfix.diagnosis import choice, own_lines, stream
from trainfix.diagnosis.search import ERROR, Note, Search, Sighting
from trainfix.inputs import label

_MEANINGS = {
    own_lines.CORRECTED: "this run met the bug, and the patch corrected it",
    own_lines.FAILED: "the patch could not be installed in this run",
    own_lines.UNVERIFIED: "the patch was not installed in this run: its build could not be placed",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log file, or - for stdin")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    search = Search(_patches.declarations(index))
    sightings = _search(search, arguments.logs)
    here = {
        sighting.patch.id: _patches.placed_here(index, sighting.patch.id) for sighting in sightings
    }
    lines = choice.rivals(sightings, lambda patch_id: _patches.applies(here[patch_id]))
    notes = list(search.notes.values())
    was_on = {note.log for note in notes if note.advice == own_lines.ON}
    steps = {it.patch.id: _next_step(it, here[it.patch.id], it.log in was_on) for it in sightings}
    if arguments.json:
        found = [
            _as_json(sighting, here[sighting.patch.id], sighting is it[0], steps[sighting.patch.id])
            for it in lines
            for sighting in it
        ]
        show_json({"findings": found, "notes": [_note_as_json(note) for note in notes]})
        return FINE if lines else FINDINGS
    for best, *others in lines:
        _show(best, here[best.patch.id], others, steps[best.patch.id])
    for note in notes:
        show(f"{note.log}:{note.line}: {note.excerpt}")
        show(f"next: {note.advice}", indent=2)
        show()
    if lines:
        show("`trainfix explain ID` gives the cause and the fix.")
    else:
        show("No known error found. A silent bug leaves none: try `trainfix check`.")
    return FINE if lines else FINDINGS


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


def _next_step(sighting: Sighting, here: Entry, was_on: bool) -> str:
    patch = sighting.patch
    if sighting.kind == own_lines.CORRECTED:
        return "Keep the patch on. Earlier runs on these versions without it had the bug."
    if sighting.kind == own_lines.FAILED:
        return "Run `trainfix status --check` where the job runs, and remove the cause it gives."
    if sighting.kind == own_lines.UNVERIFIED:
        return (
            f"Run `{variable(patch.id)}=force trainfix verify {patch.id}` where the job runs. "
            "If it says fixed, set that variable for the job."
        )
    if was_on and patch.default:
        return (
            "trainfix was on. `trainfix status`, with the job's variables, shows if the patch was."
        )
    switch = "" if patch.default else f"{variable(patch.id)}=1 "
    step = f"Start the job again as `{switch}trainfix run -- COMMAND`."
    if patch.traceback.is_like_a_slip:
        setup = patch.meets.words
        step = f"Unless the job has {setup}, look in your own code. If it has: {step}"
    if _patches.applies(here):
        return step
    return (
        f"{step} First see that `trainfix explain {patch.id}` says it applies where the job runs."
    )


def _as_json(sighting: Sighting, here: Entry, is_best: bool, step: str) -> object:
    return {
        **_patches.outline(sighting.patch),
        "file": sighting.log,
        "line": sighting.line,
        "text": printable(sighting.excerpt),
        "error": sighting.error,
        "traced": sighting.traced,
        "applies": _patches.applies(here),
        "reason": here.reason,
        "kind": sighting.kind,
        "best": is_best,
        "next": step,
    }


def _note_as_json(note: Note) -> object:
    return {
        "file": note.log,
        "line": note.line,
        "text": printable(note.excerpt),
        "next": note.advice,
    }


def _show(sighting: Sighting, here: Entry, others: Sequence[Sighting], step: str) -> None:
    patch = sighting.patch
    _patches.show_heading(patch)
    show(f"{sighting.log}:{sighting.line}: {sighting.excerpt}", indent=2)
    if sighting.kind != ERROR:
        show(_MEANINGS[sighting.kind], indent=2)
    else:
        if not sighting.traced:
            show(f"matched by its text alone: no traceback through {patch.library}", indent=2)
        show(f"set-up: {patch.meets.words}", indent=2)
        show(f"affects: {patch.affects}", indent=2)
        _patches.show_applies(here)
    show(f"next: {step}", indent=2)
    # One that the traceback or the installed versions speak against is left to the JSON.
    equals = [
        other.patch
        for other in others
        if other.patch.library == patch.library or not sighting.traced
    ]
    if equals and not _patches.applies(here):
        rivals = "; ".join(f"{equal.id} ({equal.meets.words})" for equal in equals)
        show(f"the log alone does not rule out: {rivals}", indent=2)
    show()
