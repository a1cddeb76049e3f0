"""Patches under uses that are not the textbook's: right, and silent where nothing was wrong."""

import pytest

from tests.real.support import all_right, assert_unchanged, on, reproduce
from tools.stacks.environment import Environment


def using(cases, stack, *pins, standin="", ci=False):
    environment = Environment(stack, pins, standin)
    return on(environment, environment, cases, ci=ci, id=f"{cases}-{environment}")


RUNS = [
    using("no_sync", "trainer-4", "accelerate==1.9.0", "deepspeed==0.16.0", ci=True),
    using("no_sync", "trainer-4", "deepspeed==0.16.0"),
    using("no_sync", "trainer-4", "deepspeed==0.20.3"),
    using("no_sync", "trainer-4", "accelerate==1.8.1", "deepspeed==0.18.2"),
    using("schedule", "torch-2.6", "deepspeed==0.15.2", ci=True),
    using("schedule", "torch-2.6", "deepspeed==0.18.2"),
    using("schedule", "torch-2.6", "deepspeed==0.18.9"),
    using("schedule", "torch-1.11", "deepspeed==0.9.5", standin="cuda"),
    using("uneven_group", "default", ci=True),
    using("uneven_group", "torch-2.6", "deepspeed==0.14.4"),
    using("uneven_group", "torch-1.11", "deepspeed==0.9.5", standin="cuda"),
]


@pytest.mark.parametrize(("environment", "cases"), RUNS)
def test_right_with_every_default_patch_and_unchanged_where_healthy(environment, cases):
    module = f"tests.real.{cases}_cases"
    patched = reproduce(environment, module, defaults=True)
    all_right(patched)
    healthy = [outcome for outcome in patched if outcome.healthy]
    if not healthy:
        return
    unpatched = reproduce(environment, module, cases=[outcome.case for outcome in healthy])
    assert_unchanged(unpatched, healthy)
