"""A seeded slice of each library's grid: right with trainfix, and unchanged where it was right."""

import pytest

from tests.real.support import on, story
from tools.grid.suite import suites
from trainfix.repros.kit.judge import faults

SUITES = suites()
SLICES = [("trainer", "4.44.2", 5), ("trainer", "4.46.3", 5), ("trainer", "5.27.1", 6)]


@pytest.mark.parametrize(
    ("name", "release", "every"),
    [on(SUITES[one[0]].environment(one[1]), *one, id=f"{one[0]}-{one[1]}") for one in SLICES],
)
def test_a_slice_is_right_and_unharmed(name, release, every):
    runs = SUITES[name].run_every_mode(release, every=every)
    assert faults(runs[0]), "the slice meets no bug, and so shows nothing"
    failed = [(kind, one) for kind, one in SUITES[name].findings(release, runs) if kind.isupper()]
    assert not failed, f"{[kind for kind, _ in failed]}\n{story([one for _, one in failed])}"
