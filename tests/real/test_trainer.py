"""transformers' Trainer on a pretrained model, against plain PyTorch. `-s` shows the figures."""

import pytest

from tests.real.support import all_right, on, reproduce, story
from tools.grid.trainer.suite import SUITE
from tools.stacks.environment import GPUS, Environment

MODULE = "tests.real.trainer_cases"
LORA_CASES = ["LoRA after a prompt", "LoRA on every token"]
# The default stack has Trainer, and the newest DeepSpeed.
NEWEST = Environment(standin=GPUS)
LOSES_MICRO_BATCHES, UNSCALED = (
    NEWEST.adding(f"deepspeed=={release}") for release in ("0.18.2", "0.18.3")
)
EXPECTED = [
    on(LOSES_MICRO_BATCHES, LOSES_MICRO_BATCHES, "deepspeed-zero2-accumulation", ci=False),
    on(UNSCALED, UNSCALED, "deepspeed-scale-wrt-gas", ci=False),
    on(NEWEST, NEWEST, None, ci=False),
]


@pytest.mark.parametrize(("environment", "culprit"), EXPECTED)
def test_trainer_makes_plain_pytorchs_update(environment, culprit):
    (before,) = reproduce(environment, MODULE, cases=["ZeRO-2"])
    (after,) = reproduce(environment, MODULE, cases=["ZeRO-2"], defaults=True)
    print(environment, "unpatched:", before.detail or before.results[0], "patched:", after.results)
    assert before.verdict == ("silent" if culprit else "right"), story([before])
    assert after.verdict == "right", story([after])
    assert list(after.triggered) == ([culprit] if culprit else [])
    assert culprit or after.results == before.results


LORA_RELEASES = ["4.44.2", "4.46.3", "4.51.3", "4.57.6", "5.27.1"]


@pytest.mark.parametrize(
    "environment",
    [
        on(SUITE.environment(release), ci=release == "4.46.3", id=release)
        for release in LORA_RELEASES
    ],
)
def test_a_lora_fine_tune_makes_plain_pytorchs_update(environment, request):
    runs = reproduce(environment, MODULE, cases=LORA_CASES, defaults=True)
    all_right(runs)
    assert len(runs) == 2
    is_thorough = request.config.getoption("thorough")
    before = reproduce(environment, MODULE, cases=LORA_CASES) if is_thorough else []
    print(
        environment,
        *(f"\n{outcome.case}: {outcome.detail or outcome.results}" for outcome in [*before, *runs]),
    )
