"""`trainfix check`'s rules on real torch: each mistake is found, and no healthy job is blamed."""

import pytest

from tests.real.support import all_right, on, reproduce
from tools.checks.running import checked, grid
from tools.stacks.environment import Environment
from trainfix.checking.records import OWN_ERROR
from trainfix.checking.wording import lines_of

JOBS = "tests.real.jobs.cases"


@pytest.mark.parametrize("environment", [on(Environment()), on(Environment("torch-1.11"))])
def test_jobs_are_judged_rightly_and_keep_their_bits(environment, subtests):
    watched, unwatched = checked(environment, JOBS, steps=6), reproduce(environment, JOBS)
    all_right([*unwatched, *(outcome for outcome, _ in watched)])
    assert len(watched) == len(unwatched) > 60
    for (outcome, verdict), plain in zip(watched, unwatched):
        kind, *rules = outcome.case.partition(":")[0].split()
        report = "\n".join(lines_of(verdict))
        with subtests.test(outcome.case):
            assert outcome.results == plain.results
            assert OWN_ERROR not in report, report
            kinds = [finding.kind for finding in verdict.findings]
            assert not kinds if kind == "healthy" else kind in kinds, report
            held = {rule.name for rule in verdict.rules if rule.state == "held"}
            assert set(rules) <= held, report


@pytest.mark.parametrize(
    ("name", "release", "every"),
    [("zero", "0.20.3", 8), ("trainer", "5.27.1", 6)],
)
def test_a_slice_of_a_grid_that_is_right_gives_no_finding(name, release, every):
    verdicts = [
        verdict for outcome, verdict in grid(name, release, every) if outcome.verdict == "right"
    ]
    assert len(verdicts) > 5
    for verdict in verdicts:
        assert not verdict.findings and not verdict.trouble, "\n".join(lines_of(verdict))
