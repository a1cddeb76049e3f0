"""A seeded slice of each library's grid: right with trainfix, and unchanged where it was right."""

import pytest

from tests.real.support import assert_passes, on
from tools.grid.suite import suites
from trainfix.repros.kit.judge import faults

SUITES = {**suites(), "trainer on GPUs": suites()["trainer"].on_gpus()}
SLICES = [
    *(("trainer", "4.44.2", 5), ("trainer on GPUs", "4.46.3", 5), ("trainer", "5.27.1", 6)),
    *(("heads", "5.27.1", 60), ("trl", "0.15.2", 2), ("pytorch_lightning", "2.4.0", 3)),
    *(("saves", "5.27.1", 4), ("deepspeed", "0.20.4", 4)),
    *(("zero", "0.14.5", 9), ("zero", "0.18.9", 10), ("zero", "0.20.4", 11)),
]


@pytest.mark.parametrize(
    ("name", "release", "every"),
    [on(SUITES[row[0]].environment(row[1]), *row, id=f"{row[0]}-{row[1]}") for row in SLICES],
)
def test_a_slice_is_right_and_unharmed(name, release, every):
    runs = SUITES[name].run_every_mode(release, every=every)
    assert faults(runs[0]), "the slice meets no bug, and so shows nothing"
    assert_passes(SUITES[name].remarks(release, runs))
