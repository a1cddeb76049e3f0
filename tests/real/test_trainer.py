"""transformers' Trainer on a pretrained model, against plain PyTorch. `-s` shows the figures."""

import pytest

from tests.real.support import on, reproduce, story
from tools.stacks.environment import Environment

# The default stack has Trainer, and the newest DeepSpeed.
NEWEST = Environment()
LOSES_MICRO_BATCHES, UNSCALED = (NEWEST.adding(f"deepspeed=={one}") for one in ("0.18.2", "0.18.3"))
EXPECTED = [
    on(LOSES_MICRO_BATCHES, LOSES_MICRO_BATCHES, "deepspeed-zero2-accumulation", ci=False),
    on(UNSCALED, UNSCALED, "deepspeed-scale-wrt-gas"),
    on(NEWEST, NEWEST, None, ci=False),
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
