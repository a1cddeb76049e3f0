"""An audit as text: an overview, or with --all each finding's details."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator, Sequence

from trainfix.audit.assessment import Assessed, Assessment
from trainfix.audit.pin import Pin, package_key
from trainfix.cli import _faults, _overview, _patches
from trainfix.cli._terminal import GREEN, YELLOW, count_of, row, show, show_lines, wrapped
from trainfix.core.bug import Fault


def show_assessment(found: Assessment, everything: bool, only_uncovered: bool) -> None:
    counted = [bug for bug in found.bugs if not bug.set_aside]
    uncovered = [bug for bug in counted if not bug.covered]
    ending = [*_unknowns(found, counted), *_tally(found, counted, everything)]
    left = _findings(uncovered)
    if everything:
        for bug in uncovered if only_uncovered else found.bugs:
            _show_details(bug)
    elif only_uncovered:  # all that fails the gate, however much that is
        show_lines(_overview.left_over(left))
    else:
        is_left = {bug.declared.id for bug in uncovered}
        cured = _findings(bug for bug in counted if bug.declared.id not in is_left)
        show_lines(_overview.overview(left, cured, len(ending)))
    show_lines(ending)


def _findings(bugs: Iterable[Assessed]) -> list[_overview.Finding]:
    """Each once, though several files may have it. Those of an open range are only counted."""
    first = {bug.declared.id: bug for bug in reversed(list(bugs)) if not bug.open_ended}
    return [_overview.Finding(bug.declared, bug.setup.words, _notes(bug)) for bug in first.values()]


def _notes(bug: Assessed) -> list[str]:
    if bug.untested:
        return [_overview.NOT_TESTED]
    notes = [] if bug.certain else ["maybe"]
    if isinstance(bug.declared, Fault):
        notes.append("no patch")
    elif not bug.selected:
        notes.append("patch off" if bug.declared.default else "opt-in")
    elif not bug.covered and bug.certain:
        notes.append("needs a patch that is off")
    return notes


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


def _unknowns(found: Assessment, counted: Sequence[Assessed]) -> Iterator[str]:
    folded = collections.Counter(
        package_key(bug.declared.library) for bug in counted if bug.open_ended
    )
    if found.unpinned:
        yield from wrapped("Not pinned to a release, so may be affected:", style=YELLOW)
    for pin in found.unpinned:
        count = folded.pop(pin.package, 0)
        bugs = f": {count_of(count, 'known bug')} over its releases" if count else ""
        yield from row(_spelled(pin) + bugs)
    if found.gaps:
        yield from wrapped("Not audited:", style=YELLOW)
    for gap in found.gaps:
        where = "" if gap.where == gap.name else f" ({gap.where})"
        ignored = " (ignored)" if found.ignores(gap.name) else ""
        yield from row(f"{gap.name}{where}: {gap.reason}{ignored}")
    if found.unpinned or found.gaps:
        yield from wrapped(
            "For a full answer, run `trainfix audit` where the packages are installed."
        )


def _tally(found: Assessment, counted: Sequence[Assessed], everything: bool) -> Iterator[str]:
    listed = count_of(found.packages, "package")
    if not (found.packages or found.gaps):  # as under pipx, where this Python is not the job's
        yield from wrapped(
            "No library that trainfix covers is installed there. Is that the job's Python?"
        )
    elif not (found.installed or found.bugs or found.gaps):
        yield from wrapped(f"No known bug in {listed}: none is a library that trainfix covers.")
    elif not (found.bugs or found.unpinned or found.gaps):
        yield from wrapped(f"No known bug in {listed}.", style=GREEN)
    if not found.bugs:
        return
    ids = {bug.declared.id for bug in counted}
    certain = len({bug.declared.id for bug in counted if bug.certain})
    uncovered = len({bug.declared.id for bug in counted if not bug.covered})
    aside = len({bug.declared.id for bug in found.bugs} - ids)
    yield ""
    yield from wrapped(
        f"These versions have {count_of(certain, 'known bug')}"
        + (f", and may have {len(ids) - certain} more" if len(ids) > certain else "")
        + (f", besides {aside} set aside" if aside else "")
        + f". Patches cover {len(ids) - uncovered}.",
        hang=0,
    )
    hints = [] if everything else ["--all lists each"]
    hints += [] if found.options.lacking else ["--config FILE narrows"]
    yield from wrapped("; ".join([*hints, "`trainfix explain ID` gives a cause."]), hang=0)
    yield from wrapped(_overview.CHECK_THE_JOB, hang=0)
