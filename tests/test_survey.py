"""The survey counts each report once, and gives each bug one outcome that is real."""

import re

import pytest

from tools.evidence.code import INDEX
from tools.evidence.survey import SurveyedBug, outcome_table, surveyed_bugs
from trainfix.core.faults import known_faults


def test_at_least_200_reports_are_in_scope_and_none_is_counted_twice():
    bugs = surveyed_bugs()
    reports = [report.lower() for bug in bugs for report in bug.reports]
    assert all(bug.reports for bug in bugs)
    assert [name for name in reports if not re.fullmatch(r"[\w.-]+/[\w.-]+#\d+", name)] == []
    assert len(set(reports)) == len(reports)
    assert sum(len(bug.reports) for bug in bugs if not bug.out) >= 200


def test_an_outcome_names_a_patch_or_a_fault_that_exists():
    bugs = surveyed_bugs()
    assert {bug.cured for bug in bugs if bug.cured} <= set(INDEX.ids)
    known = {*INDEX.ids, *(fault.id for fault in known_faults())}
    assert {bug.explained for bug in bugs if bug.explained} <= known


@pytest.mark.parametrize("outcomes", [{}, {"open": False}, {"open": True, "out": "No GPU."}])
def test_a_bug_without_exactly_one_outcome_is_refused(outcomes):
    with pytest.raises(ValueError, match="exactly one of"):
        SurveyedBug("It fails.", "other", ["a/b#1"], **outcomes)


def test_the_table_counts_reports_under_their_outcome():
    bugs = [
        SurveyedBug("One.", "other", ["a/b#1"], out="No GPU."),
        SurveyedBug("Two.", "override", ["a/b#2", "a/b#3"], cured="a-patch"),
        SurveyedBug("Three.", "override", ["a/b#4"], open=True),
    ]
    assert outcome_table(bugs, "kind", lambda bug: bug.kind).splitlines()[2:] == [
        "| override | 2 | 3 | 2 | 0 | 1 | 0 |",
        "| other | 1 | 1 | 0 | 0 | 0 | 1 |",
        "| all | 3 | 4 | 2 | 0 | 1 | 1 |",
    ]
