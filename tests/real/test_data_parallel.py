"""Patches hold in the replicas of DataParallel."""

import pytest

from tests.real.support import all_right, assert_unchanged, on, story
from tools.stacks.environment import Environment
from trainfix.repros.kit import runner

PATCH = "transformers-checkpointing-frozen-input"
TWO_DEVICES = Environment.parse("trainer-4+fake_cuda")


@pytest.mark.parametrize("environment", [on(TWO_DEVICES, patches=[PATCH])])
def test_checkpointed_layers_above_frozen_ones_train(environment):
    variables = {**environment.variables(), "CUDA_VISIBLE_DEVICES": "0,1"}
    unpatched, patched = (
        runner.run("tests.real.data_parallel_cases", ids, python=environment.python, env=variables)
        for ids in ([], [PATCH])
    )
    assert [outcome.verdict for outcome in unpatched] == ["silent"] * 3 + ["right"], story(
        unpatched
    )
    all_right(patched)
    assert_unchanged(unpatched, [outcome for outcome in patched if outcome.healthy])
