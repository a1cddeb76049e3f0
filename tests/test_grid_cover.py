"""The grid holds every pair of values that a release supports."""

import itertools

import pytest

from tools.grid.zero import jobs


@pytest.mark.parametrize("release", ["0.14.4", "0.18.3", "0.20.3"])
def test_every_supported_pair_is_in_some_row(release):
    rows = [job._asdict() for job in jobs.jobs(release)]
    assert all(jobs.supported(row, release) for row in rows)
    for first, second in itertools.combinations(jobs.CHOICES, 2):
        held = {(row[first], row[second]) for row in rows}
        for pair in itertools.product(jobs.CHOICES[first], jobs.CHOICES[second]):
            wanted = jobs.coverable(dict(zip((first, second), pair)), release)
            assert pair in held or not wanted, (first, second, pair)
