"""Resumes that cross from one set of patches to another, on real releases."""

import pytest

from tests.real.support import all_right, on, reproduce
from tools.evidence.releases import releases_of

IN_CI, OTHERS = ["4.44.2", "5.27.1"], ["4.38.2", "4.51.3", "4.57.6"]


@pytest.mark.parametrize(
    "environment",
    [
        on(releases_of("transformers").environment(release), ci=release in IN_CI)
        for release in IN_CI + OTHERS
    ],
)
def test_a_resume_ends_as_its_unbroken_run_does(environment):
    all_right(reproduce(environment, "tests.real.footing_cases", defaults=True))


@pytest.mark.parametrize(
    "environment",
    [
        on(releases_of("deepspeed").environment(release), ci=release in ("0.7.4", "0.18.4"))
        for release in ("0.4.0", "0.6.0", "0.7.4", "0.9.0", "0.18.4", "0.20.3")
    ],
)
def test_a_deepspeed_resume_ends_as_its_unbroken_run_does(environment):
    all_right(reproduce(environment, "tests.real.deepspeed_footing_cases", defaults=True))
