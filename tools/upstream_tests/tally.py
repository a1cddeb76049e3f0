"""Compare the two sides' outcomes, test by test."""

from __future__ import annotations

from typing import Mapping, NamedTuple

PASSED = "passed"
BROKEN, EXPLAINED, CURED = "broken", "fails for a stated reason", "passes only with trainfix"
USUAL = (*(f"{end} both ways" for end in (PASSED, "failed", "skipped")), CURED, EXPLAINED, BROKEN)


class Outcome(NamedTuple):
    outcome: str
    why: str = ""


MISSING = Outcome("did not run")


def compare(
    unpatched: Mapping[str, Outcome], patched: Mapping[str, Outcome], reasons: Mapping[str, str]
) -> dict[str, list[str]]:
    """The tests, by what became of them. One that passed and is now skipped is broken too."""
    kinds: dict[str, list[str]] = {}
    for test in {**unpatched, **patched}:
        before, after = (side.get(test, MISSING).outcome for side in (unpatched, patched))
        if before == after:
            kind = f"{before} both ways"
        elif before == PASSED:
            kind = EXPLAINED if after == "failed" and reason_for(test, reasons) else BROKEN
        else:
            kind = CURED if after == PASSED else f"{before}, then {after}"
        kinds.setdefault(kind, []).append(test)
    return kinds


def reason_for(test: str, reasons: Mapping[str, str]) -> str:
    return next((reason for part, reason in reasons.items() if part in test), "")
