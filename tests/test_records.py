"""The committed evidence is whole, and agrees with today's gates and code."""

import pytest
from packaging.version import Version

from tools.evidence import plan, summary
from tools.evidence.changed import Change
from tools.evidence.code import INDEX, SOURCE, digest_of
from tools.evidence.records import SHOWS_NOTHING, Record, all_records, path_of
from tools.evidence.releases import releases_of
from tools.stacks import declaration
from tools.stacks.environment import ROOT, Environment
from trainfix.core.gate import release_of
from trainfix.core.libraries import known_libraries
from trainfix.repros.kit.proof import CURED, Conclusion

RECORDS = all_records()
A_PATCH = "deepspeed-zero2-accumulation"


def test_every_patch_was_run_at_its_edges_with_todays_code_and_no_run_is_a_problem():
    due = [
        record.patch.id
        for record in RECORDS
        if not all(map(record.is_settled, [*plan.at_edges(record), *record.conclusions]))
    ]
    assert not due, "run `python dev.py sweep`, or `python dev.py prove ID`"


def test_ci_proves_every_patch_on_an_affected_release():
    for record in RECORDS:
        first, *others = (record.conclusions[where].verdict for where in record.ci)
        assert first == CURED and set(others).isdisjoint(SHOWS_NOTHING), record.path


def test_no_record_outlives_its_patch():
    stored = {
        path for library in known_libraries() for path in ROOT.glob(f"evidence/{library}/*-*.toml")
    }
    assert stored == set(map(path_of, INDEX.ids))


def test_the_runs_bear_out_each_declaration():
    assert [f"{record.patch.id}: {gap}" for record in RECORDS for gap in record.gaps()] == []


@pytest.mark.parametrize("library", known_libraries())
def test_a_librarys_newest_release_was_run(library):
    newest = releases_of(library).runnable[-1]
    assert release_of(known_libraries()[library].newest) == release_of(Version(newest).base_version)
    own = [record for record in RECORDS if record.patch.library == library]
    found = [record.conclusions.get(record.environment(newest)) for record in own]
    assert any(conclusion and conclusion.verdict not in SHOWS_NOTHING for conclusion in found)


@pytest.mark.parametrize("name", declaration.names())
def test_every_stack_is_locked(name):
    lock = declaration.locked(name)
    assert lock.pip and all("==" in pin for pin in lock.pip)
    assert bool(lock.conda) == bool(declaration.declared(name).conda)


def test_a_span_has_no_gap_and_an_end_that_was_not_run_is_named():
    record, cured = Record(A_PATCH), Conclusion(CURED, unpatched=("silent",))
    record.conclusions = dict.fromkeys(
        map(record.environment, ["0.17.6", "0.18.0", "0.18.2"]), cured
    )
    assert list(summary.lines(record)) == ["*silent, and cured*: 0.17.6 to 0.18.0, 0.18.2"]
    assert summary.unreached_ends(record) == ["deepspeed 0.18.3"]
    record.conclusions[record.environment("0.18.3")] = cured
    places = map(record.environment, ["0.18.0", "0.18.1", "0.18.3"])
    assert list(map(record.is_settled, places)) == [True, False, False]


@pytest.mark.old_stack
def test_a_digest_is_the_same_on_the_newest_python():
    code = "from tools.evidence.code import *; print(*map(digest_of, INDEX.ids))"
    done = Environment("python-3.15").run("-c", code)
    assert done.stdout.split() == list(map(digest_of, INDEX.ids)), done.stderr


def test_a_change_concerns_the_patches_that_rest_on_the_file():
    def concerned(*names):
        change = Change(ROOT / name for name in names)
        return "all" if change.concerns_all else change.patches

    package = SOURCE / "trainfix"
    assert concerned("README.md", "docs/patches/torch.md", "tests/real/test_grid.py") == set()
    assert concerned(package / "repros/deepspeed/zero2_accumulation.py") == {A_PATCH}
    assert concerned(path_of(A_PATCH)) == {A_PATCH}
    sharing = concerned(package / "patches/_broadcast/outline.py")
    assert sharing == {"horovod-optimizer-broadcast", "byteps-optimizer-broadcast"}
    for name in ("evidence/stacks/default.lock", package / "core/installer.py", "dev.py"):
        assert concerned(name) == "all"


def test_a_change_concerns_a_test_of_all_patches_only_where_its_patch_applies():
    change, record = Change([path_of(A_PATCH)]), Record(A_PATCH)
    affected, fixed = map(record.environment, ["0.18.2", "0.18.3"])
    assert change.concerns(affected, None) and not change.concerns(fixed, None)
    assert change.concerns(fixed, [A_PATCH]) and not change.concerns(affected, ["another"])
