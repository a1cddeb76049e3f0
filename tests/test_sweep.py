"""How the sweep judges runs, and that its data file matches today's gates."""

from types import SimpleNamespace

import pytest

from tests.real.support import INDEX
from tests.sweep import findings, plan, summary
from tests.sweep.findings import Finding
from tests.sweep.results import Results
from trainfix.core.gate import Placement
from trainfix.repros.kit.outcome import Outcome

PATCHES = [INDEX.load(patch_id) for patch_id in INDEX.ids]
INSIDE, OUTSIDE, NEW = Placement.INSIDE, Placement.OUTSIDE, Placement.UNSURE
OURS, OTHER = (SimpleNamespace(id=name, needs=(), default=True) for name in ("ours", "other"))


def release(bugs, cures=("ours", "other"), harms=False, control="right"):
    """Stands for a release with these bugs, each named after the patch that is meant for it."""

    def run(patches, healthy, only=None):
        left = set(bugs) - set(patches).intersection(cures)
        met = sorted(set(bugs).intersection(patches))
        faulty = Outcome("faulty", "silent" if left else "right", triggered=met)
        digest = harms and "ours" in patches
        return [faulty, Outcome("control", control, healthy=True, results=[digest])][: 1 + healthy]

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
