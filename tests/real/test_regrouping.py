"""Resumes from one patch set to another, for the patches that regroup weights."""

import pytest

from tests.real.support import all_right, on, reproduce
from tools.stacks.environment import Environment

ENVIRONMENTS = ["default+peft==0.20.0", "trainer-4+deepspeed==0.15.4"]


@pytest.mark.parametrize("environment", [on(Environment.parse(name)) for name in ENVIRONMENTS])
def test_a_resume_equals_the_run_that_wrote_its_checkpoint(environment):
    all_right(reproduce(environment, "tests.real.regrouping_cases", defaults=True))
