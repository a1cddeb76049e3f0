"""Each patch on the releases that its record names for CI: red without it and green with it."""

import pytest

from tests.cli.support import assert_diagnosed
from tests.real.support import on, story
from tools.evidence.examining import examine
from tools.evidence.records import all_records
from tools.evidence.sweep import by_environment
from trainfix.core.gate import Placement, release_of
from trainfix.core.hooks import AroundImport
from trainfix.diagnosis import own_lines
from trainfix.repros.kit import proof
from trainfix.repros.kit.outcome import START_UP

# One worker serves an environment, so a further patch there costs only its own cases.
# CI leaves out one that is no patch's first: each costs an install and an import.
ENVIRONMENTS = [
    on(
        where,
        where,
        records,
        patches=[record.patch.id for record in records],
        ci=any(record.ci[0] == where for record in records),
    )
    for where, records in by_environment(all_records(), lambda record: record.ci).items()
]

# These correct nothing. Their reproducers require an error that names the cause.
REFUSALS = {
    "deepspeed-muon-bf16-optimizer",
    "deepspeed-muon-loss-scale",
    "deepspeed-muon-offload",
    "deepspeed-rank-unused-guard",
    "torch-fsdp2-rank-unused-guard",
}


@pytest.mark.parametrize(("where", "records"), ENVIRONMENTS)
def test_proofs(where, records, change, subtests):
    if change and change.concerns(where, [record.patch.id for record in records]):
        records = [record for record in records if change.concerns(where, [record.patch.id])]
    seen = []
    for examined in examine(where, records):
        record, patch = examined.record, examined.record.patch
        seen.append(record)
        with subtests.test(patch.id):
            assert patch.fingerprint or patch.probe, "a build that no gate can place needs evidence"
            if record.placement(where) is Placement.INSIDE:
                check_cured(examined)
            else:
                check_unaffected(examined, where)
            if where in record.conclusions:
                assert examined.conclusion.unpatched == record.conclusions[where].unpatched
    assert seen == records


def check_cured(examined):
    patch, unpatched, patched = examined.record.patch, examined.unpatched, examined.patched
    verdict, detail, kinds, *_ = examined.conclusion
    assert verdict == proof.CURED, f"{detail}\n{story(unpatched)}\n{story(patched)}"
    # Where the import itself fails, no run is healthy.
    acts_on_import = any(isinstance(hook, AroundImport) for hook in patch.hooks)
    assert not detail or acts_on_import or unpatched[0].case == START_UP, detail
    assert set(kinds) <= set(patch.symptoms)
    errors = [*patch.errors, *(text for row in getattr(patch, "rows", ()) for text in row.errors)]
    for crash in (outcome for outcome in unpatched if outcome.verdict == "crash"):
        assert any(error in crash.output for error in errors), story([crash])
        assert_diagnosed(crash.output, patch.id)
    said = [line for outcome in patched for line in own_lines.found_in(outcome.output.encode())]
    warned = any((line.patch_id, line.kind) == (patch.id, own_lines.CORRECTED) for line in said)
    assert not warned if patch.id in REFUSALS else warned or "silent" not in kinds
    assert [
        outcome.case for outcome in patched if outcome.healthy and patch.id in outcome.triggered
    ] == []
    assert examined.recognised, f"its fingerprint lacks {examined.digest}"


def check_unaffected(examined, where):
    patch = examined.record.patch
    assert examined.conclusion.verdict in (proof.UNAFFECTED, proof.ABSENT), story(
        examined.unpatched
    )
    if examined.recognised:  # the faulty code, with no neighbour to set it off
        release = release_of(examined.record.versions(where)[patch.library])
        ranges = [span for ranges in patch.affects.alternatives for span in ranges]
        own = [span for span in ranges if span.package == patch.library]
        assert len(patch.affects.packages) > 1
        assert not all(span.fixed and release >= release_of(span.fixed) for span in own)
