"""Run one patch's reproducer on one environment, and say what that shows about its gate."""

from typing import NamedTuple

from trainfix.core.gate import Placement
from trainfix.repros.kit.comparison import (
    CURED,
    HARMS,
    NOT_CURED,
    UNCHECKED,
    UNSEEN,
    compare,
    faults,
    first_fault,
    triggered,
    with_needs,
)
from trainfix.repros.kit.outcome import CANNOT_RUN, FAULTS, RIGHT

UNAFFECTED, NOT_RUN, OUTSIDE = "unaffected", "not run", "shows outside its gate"
# On a release newer than any that the gate knows.
NOW_FIXED, STILL_OPEN, MISFIT = "fixed upstream", "still open", "no longer fits"
PROBLEMS = (OUTSIDE, UNSEEN, NOT_CURED, HARMS, UNCHECKED, MISFIT)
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
    """`due` holds the patches that apply here. `run(ids, healthy)` runs under just those."""
    defaults = {one.id for one in due.values() if one.default}
    if placement is Placement.OUTSIDE:
        return _outside(run, defaults)

    def needs(one):
        return [need for need in due[one].needs if need in due]

    needed = with_needs([patch.id], needs)
    for selected in (needed, needed | defaults):  # alone, unless another bug is in the way
        patched = run(selected, healthy=True)
        if not faults(patched):
            break
    others = selected - {patch.id}
    unpatched = run(others, healthy=True)
    if _all_controls_fail(unpatched) and _all_controls_fail(patched):
        return BROKEN
    if placement is Placement.INSIDE:
        return _inside(patch, unpatched, patched)
    if faults(unpatched) and not faults(run(others | defaults - {patch.id}, healthy=False)):
        unpatched = []
    if not faults(unpatched):
        return _unless_hindered(unpatched or patched, Finding(NOW_FIXED))
    finding = _inside(patch, unpatched, patched)
    return finding._replace(verdict=STILL_OPEN if finding.verdict == CURED else MISFIT)


def _outside(run, defaults):
    outcomes = run(set(), healthy=False)
    if faults(outcomes):
        outcomes = run(defaults, healthy=False, only=[one.case for one in faults(outcomes)])
    if faults(outcomes):
        if _all_controls_fail(run(defaults, healthy=True)):
            return BROKEN
        return Finding(OUTSIDE, _kinds(outcomes), detail=first_fault(outcomes))
    return _unless_hindered(outcomes, Finding(UNAFFECTED, beside=triggered(outcomes)))


def _inside(patch, unpatched, patched):
    verdict, detail = compare(patch.id, unpatched, patched)
    beside = tuple(one for one in triggered(patched) if one != patch.id)
    finding = Finding(verdict, _kinds(unpatched), beside, detail)
    return _unless_hindered(patched, finding) if verdict == UNSEEN else finding


def _unless_hindered(outcomes, finding):
    """A run in which no case could meet the bug shows nothing."""
    if any(one.verdict == RIGHT and not one.healthy for one in outcomes):
        return finding
    reasons = [one.detail for one in outcomes if one.verdict == CANNOT_RUN]
    return Finding(NOT_RUN, detail=reasons[0] if reasons else "it lacks the feature")


def _all_controls_fail(outcomes):
    controls = [one for one in outcomes if one.healthy]
    return bool(controls) and len(faults(controls)) == len(controls)


def _kinds(outcomes):
    return tuple(kind for kind in FAULTS if any(one.verdict == kind for one in outcomes))
