"""Run one patch's reproducer on one environment, and say what that shows about its gate."""

from typing import NamedTuple

from trainfix.core.gate import Placement
from trainfix.core.report import FAILED
from trainfix.repros.kit.outcome import CANNOT_RUN, FAULTS, RIGHT

CURED, UNAFFECTED, NOT_RUN = "cured", "unaffected", "not run"
# On a release newer than any that the gate knows.
NOW_FIXED, STILL_OPEN, MISFIT = "fixed upstream", "still open", "no longer fits"
OUTSIDE, UNSEEN = "shows outside its gate", "does not show inside its gate"
NOT_CURED, HARMS = "not cured", "changes a healthy run"
PROBLEMS = (OUTSIDE, UNSEEN, NOT_CURED, HARMS, MISFIT)
EXPECTED = {
    Placement.INSIDE: (CURED, NOT_RUN),
    Placement.OUTSIDE: (UNAFFECTED, NOT_RUN),
    Placement.UNSURE: (NOW_FIXED, STILL_OPEN, NOT_RUN),
}


class Finding(NamedTuple):
    verdict: str
    unpatched: tuple = ()  # the faults without the patch
    beside: tuple = ()  # the other patches that had to correct these runs
    detail: str = ""


BROKEN = Finding(NOT_RUN, detail="its healthy cases fail too")


def examine(patch, placement, due, run):
    """`due` holds the patches that apply here. `run(ids, healthy)` runs the cases under those."""
    defaults = {one.id for one in due.values() if one.default}
    if placement is Placement.OUTSIDE:
        return _outside(run, defaults)
    needed = _with_needs({patch.id}, due)
    for selected in (needed, needed | defaults):  # alone, unless another bug is in the way
        patched = run(selected, healthy=True)
        if not _faults(patched):
            break
    others = {one for one in selected if patch.id not in _with_needs({one}, due)}
    unpatched = run(others, healthy=True)
    if _all_controls_fail(unpatched) and _all_controls_fail(patched):
        return BROKEN
    if placement is Placement.INSIDE:
        return _inside(patch, unpatched, patched)
    if _faults(unpatched) and not _faults(run(others | defaults - {patch.id}, healthy=False)):
        unpatched = []
    if not _faults(unpatched):
        return _unless_hindered(unpatched or patched, Finding(NOW_FIXED))
    finding = _inside(patch, unpatched, patched)
    return finding._replace(verdict=STILL_OPEN if finding.verdict == CURED else MISFIT)


def _outside(run, defaults):
    outcomes = run(set(), healthy=False)
    if _faults(outcomes):
        outcomes = run(defaults, healthy=False, only=[one.case for one in _faults(outcomes)])
    if _faults(outcomes):
        if _all_controls_fail(run(defaults, healthy=True)):
            return BROKEN
        return Finding(OUTSIDE, _kinds(outcomes), detail=_first_fault(outcomes))
    return _unless_hindered(outcomes, Finding(UNAFFECTED, beside=_triggered(outcomes)))


def _inside(patch, unpatched, patched):
    beside = tuple(one for one in _triggered(patched) if one != patch.id)
    finding = Finding(CURED, _kinds(unpatched), beside)
    states = [entry for one in patched for entry in one.states if entry[0] == patch.id]
    failures = [reason for _, state, reason in states if state == FAILED]
    if _faults(patched):
        detail = "the patch is failed: " + failures[0] if failures else _first_fault(patched)
        return finding._replace(verdict=NOT_CURED, detail=detail)
    if not _faults(unpatched) or patch.id not in _triggered(patched):
        return _unless_hindered(patched, finding._replace(verdict=UNSEEN))
    before = {one.case: one.results for one in unpatched if one.verdict == RIGHT}
    for one in patched:
        if one.healthy and before.get(one.case, one.results) != one.results:
            return finding._replace(verdict=HARMS, detail=one.case)
    return finding


def _unless_hindered(outcomes, finding):
    """A run in which no case could meet the bug shows nothing."""
    if any(one.verdict == RIGHT and not one.healthy for one in outcomes):
        return finding
    reasons = [one.detail for one in outcomes if one.verdict == CANNOT_RUN]
    return Finding(NOT_RUN, detail=reasons[0] if reasons else "it lacks the feature")


def _all_controls_fail(outcomes):
    controls = [one for one in outcomes if one.healthy]
    return bool(controls) and len(_faults(controls)) == len(controls)


def _with_needs(ids, due):
    more = {need for one in ids for need in due[one].needs if need in due} - ids
    return _with_needs(ids | more, due) if more else ids


def _faults(outcomes):
    return [one for one in outcomes if one.verdict in FAULTS]


def _kinds(outcomes):
    return tuple(kind for kind in FAULTS if any(one.verdict == kind for one in outcomes))


def _first_fault(outcomes):
    first = _faults(outcomes)[0]
    return f"{first.case}: {first.detail}"[:200]


def _triggered(outcomes):
    return tuple(sorted({patch for one in outcomes for patch in one.triggered}))
