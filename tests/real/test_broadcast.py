import pytest

from tests.real.support import all_right, on, reproduce
from tools.evidence import plan
from tools.evidence.records import Record

PLACES = [
    on(where, where, record.patch.id, ci=where in record.ci, patches=[record.patch.id])
    for record in map(Record, ["horovod-optimizer-broadcast", "byteps-optimizer-broadcast"])
    for where in dict.fromkeys(plan.at_edges(record))
]


@pytest.mark.parametrize(("environment", "patch"), PLACES)
def test_harder_optimizers_and_refusals(environment, patch):
    all_right(reproduce(environment, "tests.real.broadcast_cases", [patch]))
