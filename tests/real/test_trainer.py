"""transformers' Trainer on a pretrained model, against plain PyTorch. `-s` shows the figures."""

import pytest

from tests.real.support import on, reproduce, story
from tools.grid.running import LATEST, environment_of

EXPECTED = [
    on(
        environment_of("0.18.2"), environment_of("0.18.2"), "deepspeed-zero2-accumulation", ci=False
    ),
    on(environment_of("0.18.3"), environment_of("0.18.3"), "deepspeed-scale-wrt-gas"),
    on(environment_of(LATEST), environment_of(LATEST), None, ci=False),
]


@pytest.mark.parametrize(("environment", "culprit"), EXPECTED)
def test_trainer_makes_plain_pytorchs_update(environment, culprit):
    (before,) = reproduce(environment, "tests.real.trainer_cases")
    (after,) = reproduce(environment, "tests.real.trainer_cases", defaults=True)
    print(environment, "unpatched:", before.detail or before.results[0], "patched:", after.results)
    assert before.verdict == ("silent" if culprit else "right"), story([before])
    assert after.verdict == "right", story([after])
    assert list(after.triggered) == ([culprit] if culprit else [])
    assert culprit or after.results == before.results
