"""Trainer's accumulation under harder uses: right, and the same bits where nothing was wrong."""

import pytest

from tests.real import test_unusual_use
from tests.real.support import on
from tools.evidence.releases import releases_of

TRANSFORMERS = releases_of("transformers")
RUNS = [
    on(TRANSFORMERS.environment("4.44.2", "deepspeed==0.15.4"), ci=False),
    on(TRANSFORMERS.environment("4.46.3", "deepspeed==0.15.4")),
    on(TRANSFORMERS.environment("4.48.3", "deepspeed==0.20.3")),
    on(TRANSFORMERS.environment("4.51.3", "deepspeed==0.16.4", "fake_cuda"), ci=False),
    on(TRANSFORMERS.environment("5.27.1", "fake_cuda"), ci=False),
]


@pytest.mark.parametrize("environment", RUNS)
def test_each_step_is_that_of_the_whole_batch(environment):
    check = test_unusual_use.test_right_with_every_default_patch_and_unchanged_where_healthy
    check(environment, "accumulation")
