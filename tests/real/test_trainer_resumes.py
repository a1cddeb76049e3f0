"""Shuffled resumes on old transformers, and resumes that must keep the loss they began with."""

import pytest

from tests.real.support import all_right, on, reproduce
from tools.evidence.releases import releases_of


def environments(library, in_ci, *others):
    return [
        on(releases_of(library).environment(release), ci=release == in_ci)
        for release in (in_ci, *others)
    ]


@pytest.mark.parametrize("environment", environments("transformers", "4.37.2", "4.31.0"))
def test_a_shuffled_run_resumes_in_its_order(environment):
    all_right(reproduce(environment, "tests.real.shuffled_cases", defaults=True))


@pytest.mark.parametrize("environment", environments("trl", "0.12.2", "0.14.0", "0.22.0", "0.28.0"))
def test_trl_keeps_the_loss_that_a_run_began_with(environment):
    all_right(reproduce(environment, "tests.real.trl_footing_cases", defaults=True))


@pytest.mark.parametrize("environment", environments("transformers", "4.57.6"))
def test_eval_loss_keeps_its_scale(environment):
    all_right(reproduce(environment, "tests.real.eval_footing_cases", defaults=True))
