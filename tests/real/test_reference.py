"""The reference is plain PyTorch, and is tight enough to catch a small error."""

import re

import pytest

from tests.real.support import all_right, on, reproduce, story
from tools.evidence.releases import releases_of
from tools.stacks.environment import Environment

CASES = "tests.real.reference_cases"
AT_START = ["stage=2", "stage=3 optimizer=adamw decay=False"]
SPACED = """
import torch
from trainfix.repros import training
from trainfix.repros.kit.reproducer import Wrong
start, want = {"w": torch.ones(50)}, {"w": 1 + torch.linspace(0.05, 0.1, 50)}
for share, dtype in [(0, torch.bfloat16), (0.2, torch.bfloat16), (0.0002, torch.float32)]:
    got = {"w": (want["w"] + share * (want["w"] - 1)).to(dtype)}
    try:
        print(training.require_same_update(got, want, start, 1e-4))
    except Wrong:
        print("wrong")
"""


def share_off(outcome):
    assert outcome.verdict == "silent", story([outcome])
    return float(re.search(r"is ([\d.]+)% away", outcome.detail).group(1))


def test_a_gradient_that_is_five_percent_off_is_caught_in_half_precision():
    run = reproduce(Environment(standin="fake_cuda"), CASES, defaults=True)
    larger = [outcome for outcome in run if outcome.case.startswith("1.05 times")]
    assert len(larger) == 5 and all(2 < share_off(outcome) < 6 for outcome in larger), story(larger)
    (stale,) = [outcome for outcome in run if outcome.case == "a stale model"]
    assert "bias.weight is not its master weight" in stale.detail, story([stale])
    rest = [outcome for outcome in run if outcome not in (*larger, stale)]
    assert [outcome.verdict for outcome in rest] == ["right"] * 9, story(rest)


@pytest.mark.parametrize("environment", [on(releases_of("deepspeed").environment("0.7.4"))])
def test_the_start_up_step_of_old_zero_is_seen_and_cured(environment):
    meeting = [f"{case} startup_step=True" for case in AT_START]
    run = reproduce(environment, CASES, cases=[*AT_START, *meeting])
    outcomes = {outcome.case: outcome for outcome in run}
    assert [outcomes[case].verdict for case in AT_START] == ["right"] * 2, story(run)
    assert all(share_off(outcomes[case]) > 5 for case in meeting), story(run)
    all_right(reproduce(environment, CASES, defaults=True, cases=meeting))


def test_only_a_half_precision_weight_is_forgiven_its_rounding():
    done = Environment().run("-c", SPACED)
    assert done.stdout.split() == ["None", "wrong", "wrong"], done.stderr
