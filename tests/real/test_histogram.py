import pytest

from tests.real.support import all_right, on, reproduce
from tools.stacks.environment import Environment

PATCH = "torch-histogram-low-precision"
ENVIRONMENTS = [
    *(on(Environment(stack)) for stack in ("torch-1.4", "torch-1.11", "torch-2.1", "default")),
    *(
        on(Environment(f"torch-{release}"), ci=False)
        for release in ("2.3", "2.4.0", "2.5", "2.6", "2.10")
    ),
]

COMPILED = """
import torch, trainfix
print(torch.compile(lambda x: x.histc(2, 0, 1) * 2)(torch.zeros(1001).bfloat16())[0].item())
"""
REVERTED = """
import torch, trainfix
ones = torch.ones(1001).bfloat16()
for step in (trainfix.status, trainfix.apply, trainfix.revert, trainfix.apply):
    step()
    print(ones.histc(1).item())
"""


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_every_form_is_exact_and_float32_callers_cannot_tell(environment):
    all_right(reproduce(environment, "tests.real.histogram_cases", [PATCH]))


@pytest.mark.parametrize("environment", [on(Environment("torch-1.11")), on(Environment())])
def test_loggers_bin_large_tensors_exactly_and_without_a_copy(environment):
    run = reproduce(environment, "tests.real.logger_cases", defaults=True)
    all_right(run)
    claims = {outcome.case for outcome in run if "corrected this run" in outcome.output}
    assert claims - {"memory"} == {
        outcome.case for outcome in run if outcome.case.startswith("miscounted")
    }


@pytest.mark.parametrize("environment", [on(Environment("torch-2.1")), on(Environment())])
def test_revert_takes_the_kernels_out(environment):
    done = environment.run("-c", REVERTED, OMP_NUM_THREADS="1")
    assert done.stdout.split() == ["256.0", "1001.0", "256.0", "1001.0"], done.stderr


@pytest.mark.old_stack  # it needs a C++ compiler, which the README's test command does not ask for
def test_inductors_disk_cache_does_not_mix_patched_and_unpatched_code(tmp_path):
    counts = []
    for patched in "01":
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TRAINFIX_DEFAULTS": patched}
        done = Environment().run("-c", COMPILED, OMP_NUM_THREADS="1", **variables)
        assert done.returncode == 0, done.stderr
        counts.append(float(done.stdout))
    assert counts == [512, 2002]
