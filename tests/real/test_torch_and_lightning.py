"""The patches of torch and Lightning under harder uses than their reproducers make."""

import pytest

from tests.real.support import all_right, assert_unchanged, on, reproduce
from tools.stacks.environment import Environment


def using(cases, environment, *patches, ci=False):
    where = Environment.parse(environment)
    return on(where, where, cases, patches, ci=ci, id=f"{cases}-{where}")


LIGHTNING = (
    "torch-2.6+lightning-utilities==0.15.3+pyyaml==6.0.5+torchmetrics==1.9.0"
    "+omegaconf==2.3.0+antlr4-python3-runtime==4.9.3+pytorch-lightning=="
)
RUNS = [
    using("lightning", f"{LIGHTNING}2.6.6"),
    using("lightning", f"{LIGHTNING}2.4.0"),
    using("lightning", f"{LIGHTNING}2.6.6+fake_cuda"),
    using("lightning_resume", f"{LIGHTNING}2.6.6"),
    using("lightning_resume", f"{LIGHTNING}2.4.0"),
    using("lightning_resume", f"{LIGHTNING}2.6.6+fake_cuda"),
    using("grad_mode", "torch-2.1"),
    using("grad_mode", "torch-2.6", ci=True),
    using("grad_mode", "torch-2.10"),
    using("subset", "trl-0", ci=True),
    using("distributed_state", "default", "torch-fsdp2-rank-unused"),
    using("distributed_state", "torch-2.6"),
]


@pytest.mark.parametrize(("environment", "cases", "patches"), RUNS)
def test_right_and_unchanged_where_healthy(environment, cases, patches):
    module = f"tests.real.{cases}_cases"
    patched = reproduce(environment, module, patches, defaults=True)
    all_right(patched)
    healthy = [outcome for outcome in patched if outcome.healthy]
    unpatched = reproduce(environment, module, cases=[outcome.case for outcome in healthy])
    all_right(unpatched)
    assert_unchanged(unpatched, healthy)
