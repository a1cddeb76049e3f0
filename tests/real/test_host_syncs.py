"""On simulated GPUs, the defaults add a wait for the device only where the docs say so."""

from collections import Counter

import pytest

from tests.real.support import all_right, assert_unchanged, on, reproduce
from tests.real.test_no_harm import LIGHTNING, STEPS
from tools.stacks.environment import Environment

CASES = "tests.real.healthy_cases"
STOCK_HEAD, OWN_LOSS = "Trainer, on a stock head", "Trainer, on a loss that uses the count"
PIPELINE = "DeepSpeed's pipeline engine"
# The exceptions of docs/guarantees.md: the waits that are added to a run of three steps.
UNDER_SHARDING = dict.fromkeys(("ZeRO-2", "ZeRO-3", "FSDP2"), STEPS)  # the guard's checksum
BEFORE_4_46 = {STOCK_HEAD: 4}  # after micro-batches 1, 2 and 4, and at the end
# After steps 1 and 2, and at the end. A loss adds one, and two a micro-batch of the first step.
ON_4_46 = {STOCK_HEAD: 3, OWN_LOSS: 3 + 1 + 2 * 2}


def run(stack, pins, stated, cases=None, ci=False):
    environment = Environment(stack).adding(*pins).on_gpus()
    return on(environment, environment, stated, cases, ci=ci)


RUNS = [
    run("default", LIGHTNING, {**UNDER_SHARDING, PIPELINE: STEPS}, ci=True),  # it reads the norm
    run("default", ["deepspeed==0.18.3"], UNDER_SHARDING),
    run("trainer-4", [], ON_4_46, [*ON_4_46], ci=True),
    run("trainer-4", ["transformers==4.45.2"], BEFORE_4_46, [*BEFORE_4_46]),
]


def added_waits(environment, cases, patches=()):
    """For each case that has some, by rank. A wait that is saved elsewhere makes up for none."""
    unpatched = reproduce(environment, CASES, cases=cases)
    all_right(unpatched)
    patched = reproduce(environment, CASES, patches, defaults=True, cases=cases)
    all_right(patched)
    added = {}
    for before, after in zip(unpatched, patched):
        waits = [[Counter(result.pop()) for result in run.results] for run in (before, after)]
        assert after.gpu and all(waits[0]), f"{after.case} left the GPUs unused"
        added[after.case] = [ours - theirs for theirs, ours in zip(*waits)]
    assert_unchanged(unpatched, patched)
    return {case: by_rank for case, by_rank in added.items() if any(by_rank)}


def totals(added):
    return {case: {waits.total() for waits in by_rank} for case, by_rank in added.items()}


@pytest.mark.parametrize(("environment", "stated", "cases"), RUNS)
def test_only_the_stated_waits_are_added(environment, stated, cases):
    added = added_waits(environment, cases)
    assert totals(added) == {case: {count} for case, count in stated.items()}, added


@pytest.mark.parametrize("environment", [on(Environment().on_gpus())])
def test_a_patch_that_waits_is_found(environment):
    """This opt-in patch sends a mask to the device, and reads it, for each of four layers."""
    added = added_waits(environment, ["FSDP2"], ["torch-fsdp2-rank-unused"])
    assert totals(added) == {"FSDP2": {UNDER_SHARDING["FSDP2"] + STEPS * 4 * 2}}
    assert any("patches.torch.fsdp2_rank_unused:" in place for place in added["FSDP2"][0])
