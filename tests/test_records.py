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
from trainfix.core.gate import release_of, releases
from trainfix.core.libraries import known_libraries
from trainfix.repros.kit.judge import CURED, UNAFFECTED, Finding

RECORDS = all_records()
A_PATCH = "deepspeed-zero2-accumulation"
# By their source, the releases before these gates lack the very code that is at fault.
BORN_WITH_THEIR_FEATURE = {
    "accelerate-deepspeed-no-sync",
    "accelerate-prefetch-bucket-float",
    "accelerate-resume-weights-only",
    "accelerate-sampler-epoch",
    "accelerate-shuffle-by-epoch",
    "deepspeed-cosine-past-end",
    "deepspeed-fast-writer-weights-only",
    "deepspeed-hpz-accumulation",
    "deepspeed-hpz-stale-resume",
    "deepspeed-moe-topk-drops",
    "deepspeed-muon-loss-scale",
    "deepspeed-muon-offload",
    "deepspeed-muon-partial",
    "deepspeed-muon-without-zero",
    "deepspeed-offload-set-grad-norm",
    "deepspeed-pipe-eval-batches",
    "deepspeed-scale-wrt-gas-sticks",
    "deepspeed-tensor-backward-end",
    "deepspeed-tensor-backward-scaling",
    "deepspeed-tensor-backward-side-loss",
    "deepspeed-zero1-export-frozen",
    "deepspeed-zero1-fp32-accumulation",
    "peft-lorafa-scaling",
    "peft-loraplus-embedding",
    "peft-merge-lora-bias",
    "peft-misread-patterns",
    "peft-rslora-rescaled",
    "peft-scaled-embedding-dora",
    "peft-scaled-trainable-tokens",
    "peft-weighted-adapter-patterns",
    "peft-weighted-adapter-sign",
    "torch-dcp-hidden-step",
    "torch-dcp-load-values",
    "torch-fsdp2-non-float",
    "torch-load-assign-frozen",
    "transformers-callback-state-stale",
    "transformers-count-gather-none",
    "transformers-resume-weights-only",
    "transformers-scheduler-options",
    "trl-dpo-chat-extra-eos",
    "trl-dpo-early-extra-eos",
    "trl-dpo-f-divergence",
    "trl-dpo-last-token",
    "trl-dpo-truncation-mode",
    "trl-gkd-generation-prompt",
    "trl-gkd-mixture",
    "trl-grpo-temperature",
    "trl-grpo-truncated-count",
    "trl-grpo-unmasked-padding",
    "trl-sft-labels-ignored",
    "trl-zero3-add-hooks",
}


def test_every_patch_was_run_at_its_edges_with_todays_code_and_no_run_is_a_problem():
    due = [
        record.patch.id
        for record in RECORDS
        if not all(map(record.is_settled, [*plan.at_edges(record), *record.findings]))
    ]
    assert not due, "run `python dev.py sweep`, or `python dev.py prove ID`"


def test_ci_proves_every_patch_on_an_affected_release():
    for record in RECORDS:
        first, *others = (record.findings[where].verdict for where in record.ci)
        assert first == CURED and set(others).isdisjoint(SHOWS_NOTHING), record.path


def test_no_record_outlives_its_patch():
    stored = {
        path for library in known_libraries() for path in ROOT.glob(f"evidence/{library}/*-*.toml")
    }
    assert stored == set(map(path_of, INDEX.ids))


def test_every_gate_starts_where_its_bug_does_or_says_that_it_may_not():
    unexplained = set()
    for record in RECORDS:
        patch, found = record.patch, record.findings
        clean = [record.versions(where) for where in found if found[where].verdict == UNAFFECTED]
        own = [r for ranges in patch.affects.alternatives for r in ranges]
        own = [span for span in own if span.package == patch.library]
        first = min(own, key=lambda span: release_of(span.since or "0"))
        if first.since and not first.untested_since:
            older = releases(patch.library, fixed=first.since)
            unexplained.update([] if any(map(older.covers, clean)) else [patch.id])
    assert unexplained <= BORN_WITH_THEIR_FEATURE, "give `untested_since`, or run an older release"


@pytest.mark.parametrize("library", known_libraries())
def test_a_librarys_newest_release_was_run(library):
    newest = releases_of(library).runnable[-1]
    assert release_of(known_libraries()[library].newest) == release_of(Version(newest).base_version)
    own = [record for record in RECORDS if record.patch.library == library]
    found = [record.findings.get(record.environment(newest)) for record in own]
    assert any(finding and finding.verdict not in SHOWS_NOTHING for finding in found)


@pytest.mark.parametrize("name", declaration.names())
def test_every_stack_is_locked(name):
    lock = declaration.locked(name)
    assert lock.pip and all("==" in pin for pin in lock.pip)
    assert bool(lock.conda) == bool(declaration.declared(name).conda)


def test_a_span_has_no_gap_and_an_end_that_was_not_run_is_named():
    record, cured = Record(A_PATCH), Finding(CURED, unpatched=("silent",))
    record.findings = dict.fromkeys(map(record.environment, ["0.17.6", "0.18.0", "0.18.2"]), cured)
    assert list(summary.lines(record)) == ["*silent, and cured*: 0.17.6 to 0.18.0, 0.18.2"]
    assert summary.unreached_ends(record) == ["deepspeed 0.18.3"]
    record.findings[record.environment("0.18.3")] = cured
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
