"""What runs of a reproducer show about a patch."""

from __future__ import annotations

from typing import NamedTuple

from trainfix.core.declaration import Patch
from trainfix.core.report import APPLIED
from trainfix.repros.kit.judge import Effect, effects, faults
from trainfix.repros.kit.outcome import CANNOT_RUN, CRASH, FAULTS, START_UP, Run

CURED, NOT_CURED, UNSEEN = "cured", "not cured", "does not show inside its gate"
HARMS, UNCHECKED = "changes a healthy run", "has a healthy case that shows nothing"
UNAFFECTED, OUTSIDE = "unaffected", "shows outside its gate"
NOT_RUN, BROKEN = "not run", "fails its healthy cases too"
ABSENT = "lacks the faulty code"
NO_CONTROL = "no healthy run was compared"


class Conclusion(NamedTuple):
    verdict: str
    detail: str = ""
    unpatched: tuple[str, ...] = ()  # the kinds of fault without the patch
    beside: tuple[str, ...] = ()  # the other patches that had to correct these runs
    devices: tuple[str, ...] = ()  # those on which the cases that meet the bug ran


def compare(patch: Patch, unpatched: Run, patched: Run) -> Conclusion:
    """For two runs that differ only in that patch.

    `cured`: in some case the patch triggered and made the difference, and it harms none.
    """
    hindrance = _hindrance(patch, unpatched, patched)
    if hindrance is not None:
        return Conclusion(NOT_RUN, hindrance)
    beside = tuple(patch_id for patch_id in triggered(patched) if patch_id != patch.id)
    return Conclusion(
        *_compare(patch.id, unpatched, patched), _kinds(unpatched), beside, _devices(patched)
    )


def without_patch(patch: Patch, run: Run) -> Conclusion:
    """For a run on a release that should not have the bug."""
    hindrance = _hindrance(patch, run, run)
    if hindrance is not None:
        return Conclusion(NOT_RUN, hindrance)
    if faults(run):
        return Conclusion(BROKEN if _controls_fail(run) else OUTSIDE, first_fault(run), _kinds(run))
    return Conclusion(UNAFFECTED, beside=triggered(run), devices=_devices(run))


def first_fault(run: Run) -> str:
    first = faults(run)[0]
    return f"{first.case}: {first.detail}"[:200]


def triggered(run: Run) -> tuple[str, ...]:
    return tuple(sorted({patch for outcome in run for patch in outcome.triggered}))


def _hindrance(patch: Patch, unpatched: Run, patched: Run) -> str | None:
    """Why the runs show nothing about the patch."""
    both = (*unpatched, *patched)
    if [(outcome.case, outcome.verdict) for outcome in both] == [(START_UP, CRASH)] * 2:
        is_the_bug = any(error in outcome.output for error in patch.errors for outcome in both)
        return None if is_the_bug else patched[0].detail
    if faults(patched):
        return None
    hindered = [outcome.detail for outcome in patched if outcome.verdict == CANNOT_RUN]
    if hindered or all(outcome.healthy for outcome in patched):
        return hindered[0] if hindered else "no case fits these versions"
    hindered = [outcome.detail for outcome in unpatched if outcome.verdict == CANNOT_RUN]
    return f"without the patch, {hindered[0]}" if hindered and not faults(unpatched) else None


def _compare(patch_id: str, unpatched: Run, patched: Run) -> tuple[str, str]:
    if faults(patched):
        states = (state for outcome in patched for state in outcome.states)
        idle = [
            f"the patch is {s[1]}: {s[2]}" for s in states if s[0] == patch_id and s[1] != APPLIED
        ]
        verdict = BROKEN if _controls_fail(unpatched) and _controls_fail(patched) else NOT_CURED
        return verdict, idle[0] if idle else first_fault(patched)
    wrong = {outcome.case for outcome in faults(unpatched)}
    if not wrong:
        others = ", ".join(triggered(unpatched))
        beside = f", given {others}" if others else ""
        return UNSEEN, f"the results are right here even without the patch{beside}"
    if not any(
        patch_id in outcome.triggered and wrong & {outcome.case, START_UP} for outcome in patched
    ):
        return UNSEEN, "the patch did not trigger in any case that is wrong without it"
    return _compare_healthy(unpatched, [outcome for outcome in patched if outcome.healthy])


def _compare_healthy(unpatched: Run, controls: Run) -> tuple[str, str]:
    """A healthy case counts only if both runs gave its digest."""
    if not controls or any(outcome.case == START_UP for outcome in unpatched):
        return CURED, NO_CONTROL
    for effect, outcome in effects(unpatched, controls):
        if effect is Effect.CURED:
            return UNCHECKED, f"{outcome.case}: it is not right without the patch"
        if effect is not Effect.UNCHANGED:
            return HARMS if effect.is_harm else UNCHECKED, f"{outcome.case}: {effect.value}"
    return CURED, ""


def _controls_fail(run: Run) -> bool:
    controls = [outcome for outcome in run if outcome.healthy]
    return bool(controls) and len(faults(controls)) == len(controls)


def _devices(run: Run) -> tuple[str, ...]:
    return tuple(sorted({outcome.device for outcome in run if not outcome.healthy}))


def _kinds(run: Run) -> tuple[str, ...]:
    return tuple(kind for kind in FAULTS if any(outcome.verdict == kind for outcome in run))
