"""The one judge, and that a grid fails on each kind of harm that it finds."""

import dataclasses

import pytest

from tools.grid.suite import Exemption, Suite
from trainfix.core.faults import known_faults
from trainfix.repros.kit.judge import Effect, effect, effects
from trainfix.repros.kit.outcome import START_UP, Outcome

RIGHT, WRONG = Outcome("case", "right", results=["bits"]), Outcome("case", "silent")
CRASH, HANG = Outcome("case", "crash", "IndexError: 3"), Outcome("case", "hang")
REFUSAL, UNABLE = CRASH._replace(is_refusal=True), Outcome("case", "cannot-run")
NO_DIGEST = RIGHT._replace(results=[None])
HARMS = [
    (RIGHT, RIGHT._replace(corrected=["a"]), Effect.FALSE_CLAIM),
    (RIGHT, RIGHT._replace(results=["other"]), Effect.OTHER_BITS),
    *[(RIGHT, after, Effect.SPOILT) for after in (WRONG, CRASH, REFUSAL, UNABLE)],
    *[(before, HANG, Effect.NEW_HANG) for before in (RIGHT, WRONG, CRASH)],
    *[(before, WRONG, Effect.SILENCED) for before in (CRASH, HANG)],
    (WRONG, WRONG._replace(corrected=["a"]), Effect.FALSE_CURE),
    (WRONG, CRASH, Effect.NEW_CRASH),
]
UNPROVED = [
    *[(before, REFUSAL, Effect.REFUSED) for before in (WRONG, CRASH, HANG)],
    (WRONG, WRONG, Effect.STILL_WRONG),
    (CRASH, CRASH._replace(detail="IndexError: 4"), Effect.SAME_FAILURE),
    (HANG, HANG, Effect.SAME_FAILURE),
    (CRASH, CRASH._replace(detail="KeyError: 3"), Effect.OTHER_FAILURE),
    (HANG, CRASH, Effect.OTHER_FAILURE),
    (NO_DIGEST, NO_DIGEST, Effect.UNCOMPARED),
    (UNABLE, RIGHT, Effect.NOT_RUN),
]
GOOD = [
    (RIGHT._replace(corrected=["needed"]), RIGHT._replace(corrected=["needed"]), Effect.UNCHANGED),
    (RIGHT, RIGHT._replace(triggered=["a"]), Effect.UNCHANGED),
    *[(before, RIGHT, Effect.CURED) for before in (WRONG, CRASH, HANG)],
]
FAULT = next(bug for bug in known_faults() if bug.id == "deepspeed-pipe-tuple-checkpoint-crash")
AFFECTED, BEFORE = "0.18.9", "0.18.0"
GRID = Suite("deepspeed", "cases", since="0.18")
EXEMPTING = dataclasses.replace(GRID, exemptions=[Exemption(FAULT.id, "case")])


def passes(suite, unpatched, patched, release=AFFECTED):
    remarks = suite.remarks(release, [[unpatched], [patched]], is_whole=True)
    return not any(remark.fails for remark in remarks)


@pytest.mark.parametrize(("unpatched", "patched", "expected"), [*HARMS, *UNPROVED, *GOOD])
def test_the_table(unpatched, patched, expected):
    assert effect(unpatched, patched) is expected
    assert expected.is_harm == ((unpatched, patched, expected) in HARMS)
    assert passes(GRID, unpatched, patched) == ((unpatched, patched, expected) in GOOD)


def test_a_failed_import_is_a_crash_of_every_case():
    assert effects([CRASH._replace(case=START_UP)], [WRONG]) == [(Effect.SILENCED, WRONG)]
    assert effects([], [RIGHT]) == [(Effect.NOT_RUN, RIGHT)]


def test_an_exemption_covers_only_its_own_error_on_its_own_releases():
    known = CRASH._replace(detail=FAULT.errors[0])
    assert passes(EXEMPTING, known, known)
    assert not passes(EXEMPTING, known, known, BEFORE)
    assert not passes(EXEMPTING, CRASH, CRASH)
    assert not passes(EXEMPTING, RIGHT, known)
    assert not passes(EXEMPTING, known, WRONG._replace(detail=FAULT.errors[0]))


def test_an_exemption_fails_once_its_cases_pass():
    assert not passes(EXEMPTING, RIGHT, RIGHT)
