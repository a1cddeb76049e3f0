"""Every patch, on a real affected release, through the orders of import, apply and revert."""

from pathlib import Path

import pytest

from tests.proofs import FOLDER, all_proofs, proofs_of
from tests.real.support import INDEX, each

SCRIPT = Path(__file__).with_name("contract.py")


@pytest.mark.parametrize("proof", each(proof for proof in all_proofs() if proof.contract))
def test_contract(proof):
    done = proof.environment.run(SCRIPT, proof.patch, *(["defaults"] if proof.defaults else []))
    assert done.returncode == 0, done.stderr[-4000:]


def test_every_patch_is_proved_in_ci_on_an_affected_release():
    assert sorted(path.stem for path in FOLDER.glob("*.toml")) == INDEX.ids
    for patch in INDEX.ids:
        assert any(one.contract and one.ci and one.unpatched for one in proofs_of(patch)), patch
