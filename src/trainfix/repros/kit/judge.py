"""What trainfix did to a case, from a run without it and a run with it.

Proofs, `verify`, the grids, the generated loops and the tests all ask this one table.
"""

from __future__ import annotations

import enum
import re

from trainfix.repros.kit.outcome import (
    CANNOT_RUN,
    CRASH,
    FAULTS,
    HANG,
    RIGHT,
    SILENT,
    START_UP,
    Outcome,
    Run,
)


class Effect(enum.Enum):
    UNCHANGED = "right both ways, with the same bits"
    CURED = "right only with trainfix"
    REFUSED = "it failed without trainfix, which stops it and names the cause"
    STILL_WRONG = "wrong both ways"
    SAME_FAILURE = "the same error, or a hang, both ways"
    OTHER_FAILURE = "it fails both ways, with another error"
    UNCOMPARED = "right both ways, but it returns no digest"
    NOT_RUN = "it cannot run here"
    SPOILT = "what was right is no longer"
    OTHER_BITS = "a right result has other bits"
    FALSE_CLAIM = "trainfix says that it corrected a run that was right"
    FALSE_CURE = "trainfix says that it corrected a run that is still wrong"
    SILENCED = "a crash or a hang became a wrong result"
    NEW_HANG = "it hangs, and did not"
    NEW_CRASH = "a run that finished crashes, and names no cause"

    @property
    def is_harm(self) -> bool:
        return self in _HARMS

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


_HARMS = {
    *(Effect.SPOILT, Effect.OTHER_BITS, Effect.FALSE_CLAIM, Effect.FALSE_CURE),
    *(Effect.SILENCED, Effect.NEW_HANG, Effect.NEW_CRASH),
}
# A row for each verdict without trainfix, and a column for each with it.
_COLUMNS = (RIGHT, SILENT, CRASH, HANG)
_TABLE = {
    RIGHT: (Effect.UNCHANGED, Effect.SPOILT, Effect.SPOILT, Effect.NEW_HANG),
    SILENT: (Effect.CURED, Effect.STILL_WRONG, Effect.NEW_CRASH, Effect.NEW_HANG),
    CRASH: (Effect.CURED, Effect.SILENCED, Effect.SAME_FAILURE, Effect.NEW_HANG),
    HANG: (Effect.CURED, Effect.SILENCED, Effect.OTHER_FAILURE, Effect.SAME_FAILURE),
}


def effect(unpatched: Outcome, patched: Outcome) -> Effect:
    if CANNOT_RUN in (unpatched.verdict, patched.verdict):
        return Effect.SPOILT if unpatched.verdict == RIGHT else Effect.NOT_RUN
    if patched.verdict == CRASH and patched.is_refusal and unpatched.verdict != RIGHT:
        return Effect.REFUSED
    found = _TABLE[unpatched.verdict][_COLUMNS.index(patched.verdict)]
    # A proof keeps the patches that one needs in both runs, and their claims are not at issue.
    claims = set(patched.corrected) - set(unpatched.corrected)
    if found is Effect.UNCHANGED:
        if list(patched.results) != list(unpatched.results):
            return Effect.OTHER_BITS
        if claims:
            return Effect.FALSE_CLAIM
        if not patched.results or None in patched.results:
            return Effect.UNCOMPARED
    if found is Effect.STILL_WRONG and claims:
        return Effect.FALSE_CURE
    if found is Effect.SAME_FAILURE and error_of(patched) != error_of(unpatched):
        return Effect.OTHER_FAILURE
    return found


def effects(unpatched: Run, patched: Run) -> list[tuple[Effect, Outcome]]:
    """For each patched case. Where the unpatched import failed, so did each of its cases."""
    before = {outcome.case: outcome for outcome in unpatched}
    unreached = before.get(START_UP, Outcome("", CANNOT_RUN))
    return [(effect(before.get(outcome.case, unreached), outcome), outcome) for outcome in patched]


def error_of(outcome: Outcome) -> str:
    """What a crash has in common with others of its cause."""
    return re.sub(r"\d+", "N", outcome.detail)[:60] if outcome.verdict == CRASH else ""


def faults(run: Run) -> list[Outcome]:
    return [outcome for outcome in run if outcome.verdict in FAULTS]
