"""An audit as text: a line for each finding, or with --all its details."""

from __future__ import annotations

import collections
import itertools
import os
import sys
from typing import Sequence

from trainfix.audit.assessment import Assessed, Assessment
from trainfix.audit.pin import Pin, package_key
from trainfix.cli import _faults, _patches
from trainfix.cli._terminal import GREEN, RED, YELLOW, printable, show
from trainfix.core.bug import Fault
from trainfix.core.declaration import CRASH, HANG, SILENT

_HEADINGS = {SILENT: "Silently wrong results", HANG: "Hangs", CRASH: "Crashes"}


def show_assessment(found: Assessment, everything: bool, only_uncovered: bool) -> None:
    counted = [bug for bug in found.bugs if not bug.set_aside]
    listed = [bug for bug in counted if not bug.covered] if only_uncovered else found.bugs
    if everything:
        for bug in listed:
            _show_details(bug)
    else:
        _show_lines([bug for bug in listed if not (bug.set_aside or bug.open_ended)])
    _show_unknowns(found, counted)
    _show_tally(found, counted, everything)


def _show_lines(bugs: Sequence[Assessed]) -> None:
    first = {bug.declared.id: bug for bug in reversed(bugs)}  # several files may each have it
    once = [bug for bug in bugs if first[bug.declared.id] is bug]
    for symptom, group in itertools.groupby(once, key=lambda bug: bug.symptom):
        show(f"{_HEADINGS[symptom]}, if the job has:", style=RED if symptom == SILENT else YELLOW)
        for bug in group:
            notes = ", ".join(_notes(bug))
            _line(f"{bug.declared.id}: {bug.setup.words}{f' ({notes})' if notes else ''}")


def _notes(bug: Assessed) -> list[str]:
    if bug.untested:
        return ["not tested on a release so old"]
    notes = [] if bug.certain else ["maybe"]
    if isinstance(bug.declared, Fault):
        notes.append("no patch")
    elif not bug.selected:
        notes.append("patch off" if bug.declared.default else "opt-in")
    elif not bug.covered and bug.certain:
        notes.append("needs a patch that is off")
    return notes


def _line(text: str) -> None:
    """In a pipe there is no width to wrap to, and grep wants the whole line."""
    if sys.stdout.isatty() or os.environ.get("COLUMNS"):
        show(text, indent=2)
    else:
        print(f"  {printable(text)}")


def _show_details(bug: Assessed) -> None:
    declared, exposed = bug.declared, bug.exposure
    if isinstance(declared, Fault):
        _faults.show_fault(declared)
    else:
        _patches.show_heading(declared)
    show(f"set-up: {bug.setup.words}", indent=2)
    if bug.set_aside:
        show(f"set aside: {bug.set_aside}", indent=2)
    verdict = "affected" if bug.certain else "may be affected"
    show(f"{verdict}: {', '.join(map(_spelled, exposed.pins)) or 'any version'}", indent=2)
    if bug.untested:
        show("not tested on a release so old, so not patched", indent=2)
    else:
        if exposed.reason:
            show(f"why unsure: {exposed.reason}", indent=2)
        fixes = " or ".join(" ".join(pair) for pair in exposed.fixed_in.items())
        show(f"fixed in: {fixes or 'no release yet'}", indent=2)
    if not isinstance(declared, Fault):
        _patches.show_opt_in(declared)
    show()


def _spelled(pin: Pin) -> str:
    return f"{pin} ({pin.where})"


def _show_unknowns(found: Assessment, counted: Sequence[Assessed]) -> None:
    folded = collections.Counter(
        package_key(bug.declared.affects.packages[0]) for bug in counted if bug.open_ended
    )
    if found.unpinned:
        show("Not pinned to a release, so may be affected:", style=YELLOW)
    for pin in found.unpinned:
        count = folded.pop(pin.package, 0)
        _line(
            _spelled(pin) + (f": {_plural(count, 'known bug')} over its releases" if count else "")
        )
    if found.gaps:
        show("Not audited:", style=YELLOW)
    for gap in found.gaps:
        where = "" if gap.where == gap.name else f" ({gap.where})"
        _line(f"{gap.name}{where}: {gap.reason}{' (ignored)' if found.ignores(gap.name) else ''}")
    if found.unpinned or found.gaps:
        show("For a full answer, run `trainfix audit` where the packages are installed.")


def _show_tally(found: Assessment, counted: Sequence[Assessed], everything: bool) -> None:
    listed = _plural(found.packages, "package")
    if not (found.packages or found.gaps):  # as under pipx, where this Python is not the job's
        show("No library that trainfix covers is installed there. Is that the job's Python?")
    elif not (found.installed or found.bugs or found.gaps):
        show(f"No known bug in {listed}: none is a library that trainfix covers.")
    elif not (found.bugs or found.unpinned or found.gaps):
        show(f"No known bug in {listed}.", style=GREEN)
    if not found.bugs:
        return
    ids = {bug.declared.id for bug in counted}
    certain = len({bug.declared.id for bug in counted if bug.certain})
    uncovered = len({bug.declared.id for bug in counted if not bug.covered})
    aside = len({bug.declared.id for bug in found.bugs} - ids)
    show()
    show(
        f"The versions of {listed} have {_plural(certain, 'known bug')}"
        + (f", and may have {len(ids) - certain} more" if len(ids) > certain else "")
        + (f", besides {aside} set aside" if aside else "")
        + f". Selected patches cover {len(ids) - uncovered}.",
        hang=0,
    )
    hints = [] if everything else ["--all gives details"]
    hints += [] if found.options.lacking else ["--config FILE narrows the list"]
    show("; ".join([*hints, "`trainfix explain ID` gives the cause."]), hang=0)
    show("To be certain whether your job goes wrong: trainfix check -- COMMAND", hang=0)


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
