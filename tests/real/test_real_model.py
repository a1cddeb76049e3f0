"""Trainer makes plain PyTorch's update of a pretrained model."""

import pytest

from tests.real.support import all_right, on
from tools.real_model.runs import FINE_TUNES


@pytest.mark.parametrize(
    "fine_tune",
    [
        on(run.where, run, ci=pin == "transformers==4.46.3", id=pin)
        for pin, run in FINE_TUNES.items()
    ],
)
def test_a_fine_tune_is_right(fine_tune):
    run = fine_tune.run(patched=True)
    all_right(run)
    assert len(run) == len(fine_tune.cases)
