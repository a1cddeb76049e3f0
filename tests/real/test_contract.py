"""Every patch, on a real affected release, through the orders of import, apply and revert."""

from pathlib import Path

import pytest

from tests.real.support import on
from tools.evidence.records import all_records

SCRIPT = Path(__file__).with_name("contract.py")
FIRST_IN_CI = [
    on(one.ci[0], one.ci[0], one.patch.id, id=one.patch.id, patches=[one.patch.id])
    for one in all_records()
]


@pytest.mark.parametrize(("environment", "patch"), FIRST_IN_CI)
def test_contract(environment, patch):
    done = environment.run(SCRIPT, patch)
    assert done.returncode == 0, done.stderr[-4000:]
