"""Each patch on real releases: red without it, green with it, and absent where it is fixed."""

import pytest

from tests.cli.support import assert_diagnosed
from tests.proofs import all_proofs, evidence
from tests.real.support import INDEX, all_right, each, reproduce, story
from trainfix.core.gate import parse, release_of
from trainfix.core.hooks import AroundImport
from trainfix.repros.kit.comparison import CURED, NO_CONTROL, compare
from trainfix.repros.kit.outcome import START_UP

AFFECTED = [proof for proof in all_proofs() if proof.unpatched]
UNAFFECTED = [proof for proof in all_proofs() if not proof.unpatched]


def patched_run(proof):
    module = INDEX.reproducer(proof.patch)
    run = reproduce(proof.environment, module, [proof.patch], defaults=proof.defaults)
    all_right(run)
    return run


def states(run):
    return {state for outcome in run for _, state, _ in outcome.states}


@pytest.mark.parametrize("proof", each(AFFECTED))
def test_red_unpatched_and_green_patched(proof):
    patch = INDEX.load(proof.patch)
    unpatched = reproduce(proof.environment, INDEX.reproducer(proof.patch))
    faults = [outcome for outcome in unpatched if outcome.verdict != "right"]
    assert {outcome.verdict for outcome in faults} == set(proof.unpatched), story(unpatched)
    assert set(proof.unpatched) <= set(patch.symptoms)
    for crash in (outcome for outcome in faults if outcome.verdict == "crash"):
        assert any(error in crash.output for error in patch.errors), story([crash])
        assert_diagnosed(crash.output, proof.patch)

    patched = patched_run(proof)
    assert "applied" in states(patched), patched[0].states
    assert any(proof.patch in outcome.triggered for outcome in patched)
    warnings = [outcome.output.count(f"{proof.patch} corrected this run") for outcome in patched]
    assert any(warnings) or "silent" not in proof.unpatched

    assert [one.case for one in patched if one.healthy and proof.patch in one.triggered] == []
    # Where the import itself fails, no run is healthy.
    acts_on_import = any(isinstance(hook, AroundImport) for hook in patch.hooks)
    allowed = ["", NO_CONTROL] if acts_on_import or unpatched[0].case == START_UP else [""]
    verdict, detail = compare(proof.patch, unpatched, patched)
    assert verdict == CURED and detail in allowed, detail


@pytest.mark.parametrize("proof", each(UNAFFECTED))
def test_green_with_nothing_wrapped_where_unaffected(proof):
    assert states(patched_run(proof)) == {"not-needed"}


@pytest.mark.parametrize("proof", each(all_proofs()))
def test_evidence_tells_affected_releases_from_the_others(proof):
    patch = INDEX.load(proof.patch)
    assert patch.fingerprint or patch.probe, "a build that the gate cannot place needs evidence"
    found = evidence(proof.environment, proof.patch)
    if proof.unpatched:
        assert found["matches"] or found["probed"], found
    elif found["matches"] or found["probed"]:  # the faulty code, with no neighbour to set it off
        assert len(patch.affects.packages) > 1 and not is_fixed(patch, proof.environment), found


def is_fixed(patch, environment):
    code = f"from trainfix.core import locate; print(locate.version({patch.library!r}))"
    release = parse(environment.run("-c", code).stdout.strip()).release
    own = [r for ranges in patch.affects.alternatives for r in ranges if r.package == patch.library]
    return all(one.fixed and release >= release_of(one.fixed) for one in own)
