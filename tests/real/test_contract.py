"""Every patch, on a real affected release, through the orders of import, apply and revert."""

from pathlib import Path

import pytest

from tests.real.support import on
from tools.evidence.records import all_records
from tools.evidence.sweep import by_environment

SCRIPT = Path(__file__).with_name("contract.py")
FIRST_IN_CI = {
    where: [record.patch.id for record in records]
    for where, records in by_environment(all_records(), lambda record: record.ci[:1]).items()
}


@pytest.mark.parametrize(
    ("where", "patches"),
    # CI does not pay a further import for a single patch.
    [on(where, where, ids, patches=ids, ci=len(ids) > 1) for where, ids in FIRST_IN_CI.items()],
)
def test_contract(where, patches):
    done = where.run(SCRIPT, *patches)
    assert done.returncode == 0, done.stderr[-4000:]
