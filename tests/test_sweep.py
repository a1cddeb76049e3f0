"""How the sweep judges runs, and that its data file matches today's gates."""

from types import SimpleNamespace

import pytest

from tests.real.support import INDEX
from tools.sweep import findings, plan, summary
from tools.sweep.findings import Finding
from tools.sweep.results import Results
from trainfix.core.gate import Placement, release_of, releases
from trainfix.repros.kit.comparison import NO_CONTROL, compare
from trainfix.repros.kit.outcome import Outcome

PATCHES = [INDEX.load(patch_id) for patch_id in INDEX.ids]
INSIDE, OUTSIDE, NEW = Placement.INSIDE, Placement.OUTSIDE, Placement.UNSURE
OURS, OTHER = (SimpleNamespace(id=name, needs=(), default=True) for name in ("ours", "other"))

# By their source, the releases before these gates lack the very code that is at fault.
BORN_WITH_THEIR_FEATURE = {
    "accelerate-deepspeed-no-sync",
    "accelerate-prefetch-bucket-float",
    "accelerate-resume-weights-only",
    "deepspeed-fast-writer-weights-only",
    "deepspeed-tensor-backward-end",
    "deepspeed-tensor-backward-scaling",
    "deepspeed-zero1-fp32-accumulation",
    "torch-fsdp2-non-float",
    "torch-load-assign-frozen",
    "transformers-resume-weights-only",
    "trl-zero3-add-hooks",
}


def release(bugs, cures=("ours", "other"), harms=False, control="right", digest="1a2b"):
    """Stands for a release with these bugs, each named after the patch that is meant for it."""

    def run(patches, healthy, only=None):
        left = set(bugs) - set(patches).intersection(cures)
        met = sorted(set(bugs).intersection(patches))
        faulty = Outcome("faulty", "silent" if left else "right", triggered=met)
        results = ["other" if harms and "ours" in patches else digest]
        verdict = "crash" if control == "needs ours" and "ours" not in patches else control
        checked = Outcome("control", verdict.replace("needs ours", "right"), "", True, results)
        return [faulty, checked][: 1 + healthy]

    return run


@pytest.mark.parametrize(
    ("placement", "run", "verdict"),
    [
        (INSIDE, release(["ours"]), findings.CURED),
        (INSIDE, release(["ours", "other"]), findings.CURED),
        (INSIDE, release([]), findings.UNSEEN),
        (INSIDE, release(["other"]), findings.UNSEEN),
        (INSIDE, release(["ours"], cures=[]), findings.NOT_CURED),
        (INSIDE, release(["ours"], harms=True), findings.HARMS),
        (INSIDE, release(["ours"], digest=None), findings.UNCHECKED),
        (INSIDE, release(["ours"], control="needs ours"), findings.UNCHECKED),
        (INSIDE, release(["ours"], control="crash"), findings.NOT_RUN),
        (OUTSIDE, release([]), findings.UNAFFECTED),
        (OUTSIDE, release(["other"]), findings.UNAFFECTED),
        (OUTSIDE, release(["ours"]), findings.OUTSIDE),
        (OUTSIDE, release(["ours"], control="crash"), findings.NOT_RUN),
        (OUTSIDE, lambda *_, **__: [], findings.NOT_RUN),
        (NEW, release(["ours"]), findings.STILL_OPEN),
        (NEW, release([]), findings.NOW_FIXED),
        (NEW, release(["other"]), findings.NOW_FIXED),
        (NEW, release(["ours"], cures=[]), findings.MISFIT),
    ],
)
def test_verdicts(placement, run, verdict):
    due = {"other": OTHER} if placement is OUTSIDE else {"ours": OURS, "other": OTHER}
    assert findings.examine(OURS, placement, due, run).verdict == verdict


def test_a_cure_with_no_healthy_case_says_so():
    def run(patches, healthy):
        return release(["ours"])(patches, healthy=False)

    assert findings.examine(OURS, INSIDE, {"ours": OURS}, run).detail == NO_CONTROL


def test_a_patch_that_triggers_only_where_nothing_was_wrong_made_no_difference():
    unpatched = [Outcome("a", "silent"), Outcome("b", "right")]
    patched = [Outcome("a", "right"), Outcome("b", "right", triggered=["ours"])]
    assert compare("ours", unpatched, patched).verdict == findings.UNSEEN


def test_every_gate_starts_where_its_bug_does_or_says_that_it_may_not():
    results, unexplained = Results(), set()
    for patch in PATCHES:
        clean = [
            results.versions[environment]
            for (patch_id, environment), finding in results.findings.items()
            if patch_id == patch.id and finding.verdict == findings.UNAFFECTED
        ]
        own = [r for ranges in patch.affects.alternatives for r in ranges]
        own = [one for one in own if one.package == patch.library]
        first = min(own, key=lambda one: release_of(one.since or "0"))
        if first.since and not first.untested_since:
            older = releases(patch.library, fixed=first.since)
            unexplained.update([] if any(map(older.covers, clean)) else [patch.id])
    assert unexplained <= BORN_WITH_THEIR_FEATURE, "give `untested_since`, or run an older release"


def test_results_survive_saving_and_a_span_has_no_gap(tmp_path):
    patch, results = INDEX.load("deepspeed-zero2-accumulation"), Results(tmp_path / "r.json")
    for number in ("0.17.6", "0.18.0", "0.18.2"):
        results.add(patch.id, number, {"deepspeed": number}, Finding("cured", ("silent",)))
    results.save()
    reread = Results(tmp_path / "r.json")
    assert reread.findings == results.findings
    assert list(summary.lines(patch, reread)) == ["*silent, and cured*: 0.17.6 to 0.18.0, 0.18.2"]
    assert summary.unreached_ends(patch, reread) == ["deepspeed 0.18.3"]
    reread.add(patch.id, "0.18.3", {"deepspeed": "0.18.3"}, Finding("cured", ("silent",)))
    settled = [reread.is_settled(patch, number) for number in ("0.18.0", "0.18.1", "0.18.3")]
    assert settled == [True, False, False]


def test_a_damaged_data_file_is_named(tmp_path):
    (tmp_path / "r.json").write_text('{"versions": ')
    with pytest.raises(ValueError, match=r"r\.json is not a sweep's data file"):
        Results(tmp_path / "r.json")


def test_the_whole_sweep_is_recorded_and_agrees_with_the_gates():
    results = Results()
    stale = {
        patch_id
        for environment, ids in plan.whole(PATCHES).items()
        for patch_id in ids
        if not results.is_settled(INDEX.load(patch_id), environment.spelled)
    }
    assert not stale, "run `python dev.py sweep`"
