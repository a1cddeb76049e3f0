"""What two runs of a reproducer show about a patch, when only that patch differs between them."""

from __future__ import annotations

from typing import Callable, Iterable, NamedTuple, Sequence

from trainfix.core.report import APPLIED
from trainfix.repros.kit.outcome import FAULTS, RIGHT, START_UP, Outcome, Run

CURED, NOT_CURED, UNSEEN = "cured", "not cured", "does not show inside its gate"
HARMS, UNCHECKED = "changes a healthy run", "has a healthy case that shows nothing"
NO_CONTROL = "no healthy run was compared"


class Comparison(NamedTuple):
    verdict: str
    detail: str = ""


def with_needs(ids: Iterable[str], needs: Callable[[str], Sequence[str]]) -> set[str]:
    found = set(ids)
    more = {need for one in found for need in needs(one)} - found
    return with_needs(found | more, needs) if more else found


def compare(patch_id: str, unpatched: Run, patched: Run) -> Comparison:
    """`cured`: in some case the patch triggered and made the difference, and it harms none."""
    if faults(patched):
        states = (state for outcome in patched for state in outcome.states)
        idle = [
            f"the patch is {s[1]}: {s[2]}" for s in states if s[0] == patch_id and s[1] != APPLIED
        ]
        return Comparison(NOT_CURED, idle[0] if idle else first_fault(patched))
    wrong = {outcome.case for outcome in faults(unpatched)}
    if not wrong:
        others = ", ".join(triggered(unpatched))
        beside = f", given {others}" if others else ""
        return Comparison(UNSEEN, f"the results are right here even without the patch{beside}")
    if not any(patch_id in one.triggered and wrong & {one.case, START_UP} for one in patched):
        return Comparison(UNSEEN, "the patch did not trigger in any case that is wrong without it")
    return compare_healthy(unpatched, patched)


def compare_healthy(unpatched: Run, patched: Run) -> Comparison:
    """A healthy case counts only if both runs gave its digest."""
    controls = [one for one in patched if one.healthy and one.verdict == RIGHT]
    if not controls or any(one.case == START_UP for one in unpatched):
        return Comparison(CURED, NO_CONTROL)
    before = {one.case: one.results for one in unpatched if one.verdict == RIGHT}
    for one in controls:
        if one.case in before and list(before[one.case]) != list(one.results):
            return Comparison(HARMS, f"{one.case}: its result differs with the patch")
    for one in controls:
        if one.case not in before:
            return Comparison(UNCHECKED, f"{one.case}: it is not right without the patch")
        if not one.results or None in one.results:
            return Comparison(UNCHECKED, f"{one.case}: it returns no digest")
    return Comparison(CURED)


def faults(run: Run) -> list[Outcome]:
    return [outcome for outcome in run if outcome.verdict in FAULTS]


def first_fault(run: Run) -> str:
    first = faults(run)[0]
    return f"{first.case}: {first.detail}"[:200]


def triggered(run: Run) -> tuple[str, ...]:
    return tuple(sorted({patch for outcome in run for patch in outcome.triggered}))
