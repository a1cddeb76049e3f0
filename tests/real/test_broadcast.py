import pytest

from tests.proofs import proofs_of
from tests.real.support import all_right, each, reproduce

PROOFS = proofs_of("horovod-optimizer-broadcast") + proofs_of("byteps-optimizer-broadcast")


@pytest.mark.parametrize("proof", each(PROOFS))
def test_harder_optimizers_and_refusals(proof):
    all_right(reproduce(proof.environment, "tests.real.broadcast_cases", [proof.patch]))
