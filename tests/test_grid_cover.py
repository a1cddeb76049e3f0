"""The grid holds every pair of values that a release supports."""

import itertools

import pytest

from tests.real.support import INDEX
from tools.grid import setups


@pytest.mark.parametrize("release", ["0.14.4", "0.18.3", "0.20.3"])
def test_every_supported_pair_is_in_some_row(release):
    rows = [setup._asdict() for setup in setups.setups(release)]
    assert all(setups.supported(row, release) for row in rows)
    for first, second in itertools.combinations(setups.CHOICES, 2):
        held = {(row[first], row[second]) for row in rows}
        for pair in itertools.product(setups.CHOICES[first], setups.CHOICES[second]):
            wanted = setups.coverable(dict(zip((first, second), pair)), release)
            assert pair in held or not wanted, (first, second, pair)


def test_the_catalogue_gives_a_reason_for_every_exception():
    assert all(INDEX.load(patch).limits for patch in setups.EXCEPTIONS.values())
