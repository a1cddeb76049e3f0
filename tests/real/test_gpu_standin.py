"""The stand-in for GPUs itself, on each torch that can take it."""

import pytest

from tests.real.support import all_right, on, reproduce
from tools.stacks.declaration import DEFAULT, names
from tools.stacks.environment import Environment

STACKS = [DEFAULT, *(name for name in names() if name.startswith("torch-"))]
SIMULATED = filter(None, (Environment(stack).on_gpus() for stack in STACKS))


@pytest.mark.parametrize("environment", [on(env, ci=env.stack == DEFAULT) for env in SIMULATED])
def test_simulated_gpus_behave_as_real_ones(environment):
    all_right(reproduce(environment, "tests.real.gpu_standin_cases"))


@pytest.mark.parametrize("spelled", ["torch-2.1", "torch-2.16", "torch-2.6+torch==2.7.0"])
def test_an_old_torch_or_a_cuda_build_takes_none(spelled):
    assert Environment.parse(spelled).on_gpus() is None


PREPARE_EACH = """
import contextlib
from trainfix.core.index import Index, declared_in
from trainfix.repros.kit import gpus
from trainfix.repros.kit.reproducer import CannotRun
index, prepared = Index(plugins=False), 0
for patch_id in index.ids:
    with contextlib.suppress(ImportError, CannotRun):  # of a library that is not in this stack
        declared_in(index.reproducer(patch_id), "repro").prepare()
        prepared += 1
    assert not gpus.used(), patch_id
assert prepared > 90, prepared
"""


@pytest.mark.parametrize(
    "environment", [on(Environment(name).on_gpus()) for name in (DEFAULT, "trl-1")]
)
def test_no_reproducer_touches_a_gpu_before_its_cases(environment):
    """Its cases would then count as having run on one, whatever they did."""
    done = environment.run("-c", PREPARE_EACH)
    assert done.returncode == 0, done.stderr[-3000:]
