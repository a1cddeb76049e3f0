"""The verdicts that runs lead to, on made-up runs."""

from types import SimpleNamespace

import pytest

from tools.evidence.inside import examine
from trainfix.repros.kit import judge
from trainfix.repros.kit.outcome import START_UP, Outcome

OURS = SimpleNamespace(id="ours", errors=["no module named six"])


def release(bugs, cures=("ours", "other"), harms=False, control="right", digest="1a2b"):
    """Stands for a release with these bugs, each named after the patch that is meant for it."""

    def run(patches, healthy):
        left = set(bugs) - set(patches).intersection(cures)
        met = sorted(set(bugs).intersection(patches))
        faulty = Outcome("faulty", "silent" if left else "right", triggered=met)
        results = ["other" if harms and "ours" in patches else digest]
        verdict = "crash" if control == "needs ours" and "ours" not in patches else control
        checked = Outcome("control", verdict.replace("needs ours", "right"), "", True, results)
        return [faulty, checked][: 1 + healthy]

    return run


def inside(run):
    return examine.where_it_applies(OURS, {"ours"}, {"ours", "other"}, run).finding


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (release(["ours"]), judge.CURED),
        (release(["ours", "other"]), judge.CURED),
        (release([]), judge.UNSEEN),
        (release(["other"]), judge.UNSEEN),
        (release(["ours"], cures=[]), judge.NOT_CURED),
        (release(["ours"], harms=True), judge.HARMS),
        (release(["ours"], digest=None), judge.UNCHECKED),
        (release(["ours"], control="needs ours"), judge.UNCHECKED),
        (release(["ours"], control="crash"), judge.BROKEN),
        (lambda *_: [], judge.NOT_RUN),
    ],
)
def test_inside_the_gate(run, verdict):
    assert inside(run).verdict == verdict


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (release([]), judge.UNAFFECTED),
        (release(["other"]), judge.UNAFFECTED),
        (release(["ours"]), judge.OUTSIDE),
        (release(["ours"], control="crash"), judge.BROKEN),
        (lambda *_: [], judge.NOT_RUN),
    ],
)
def test_outside_the_gate(run, verdict):
    assert examine.outside_its_gate(OURS, {"other"}, run).finding.verdict == verdict


def test_a_cure_names_the_other_patches_that_it_took():
    assert inside(release(["ours", "other"])).beside == ("other",)


def test_a_cure_with_no_healthy_case_says_so():
    finding = inside(lambda patches, _: release(["ours"])(patches, healthy=False))
    assert (finding.verdict, finding.detail) == (judge.CURED, judge.NO_CONTROL)


def test_a_patch_that_triggers_only_where_nothing_was_wrong_made_no_difference():
    unpatched = [Outcome("a", "silent"), Outcome("b", "right")]
    patched = [Outcome("a", "right"), Outcome("b", "right", triggered=["ours"])]
    assert judge.compare(OURS, unpatched, patched).verdict == judge.UNSEEN


@pytest.mark.parametrize(
    ("error", "verdict"), [("no module named six", judge.NOT_CURED), ("no GPU", judge.NOT_RUN)]
)
def test_a_start_up_that_fails_both_ways_counts_only_if_it_is_the_bug(error, verdict):
    run = [Outcome(START_UP, "crash", error, output=error)]
    assert judge.compare(OURS, run, run).verdict == verdict
