"""The default DeepSpeed patches together, and the opt-in ones, against plain PyTorch."""

import json

import pytest

from tests.real.support import all_right, on, reproduce, story
from tools.evidence.releases import releases_of
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit import runner

BY_RANK = ["skipped-by-rank", "swapped-by-rank", "reordered-by-rank"]


def releases(*names):
    return [on(releases_of("deepspeed").environment(name), id=name) for name in names]


def run_patched(environment, jobs, *opt_in):
    options = {"python": environment.python, "env": environment.variables(JOBS=json.dumps(jobs))}
    run = runner.run("tests.real.job_cases", opt_in, defaults=True, **options)
    assert len(run) == len(jobs), story(run)
    return run


@pytest.mark.parametrize("environment", releases("0.14.5", NEWEST))
def test_ranks_on_different_layers_train_rightly_once_opted_in(environment):
    grid = [
        deepspeed_job(stage=2, ranks=3, weights="skipped-by-rank", accumulation=2, offload=True),
        deepspeed_job(
            stage=2, weights="skipped-by-rank", contiguous=False, overlap=True, bucket=40
        ),
        deepspeed_job(
            stage=1, weights="skipped-by-rank", accumulation=2, overlap=True, precision="bf16"
        ),
    ]
    all_right(run_patched(environment, grid, "deepspeed-zero2-rank-unused"))


@pytest.mark.parametrize("environment", releases("0.14.5", NEWEST))
def test_the_guard_stops_every_rank_and_spares_healthy_runs(environment):
    healthy = deepspeed_job(stage=3, accumulation=2, weights="conditional")
    faulty = [
        deepspeed_job(stage=stage, weights=weights) for stage in (2, 3) for weights in BY_RANK
    ]
    spared, *stopped = run_patched(environment, [healthy, *faulty])
    assert spared.verdict == "right", story([spared])
    for outcome in stopped:
        assert "The ranks use different parameters" in outcome.detail, story([outcome])
        assert "layers.2.weight" in outcome.detail, outcome.detail


@pytest.mark.parametrize("environment", releases("0.14.5", NEWEST))
def test_ranks_that_would_hang_are_stopped_and_those_that_may_differ_are_not(environment):
    run = reproduce(environment, "tests.real.rank_guard_cases", defaults=True)
    all_right([outcome for outcome in run if not outcome.case.startswith("stops ")])
    for outcome in (outcome for outcome in run if outcome.case.startswith("stops ")):
        is_logged = (
            "The ranks use different" in outcome.output and "layers.2.weight" in outcome.output
        )
        assert outcome.verdict == "crash", story([outcome])
        assert "it refused by name" in outcome.detail or is_logged, story([outcome])


@pytest.mark.parametrize("environment", releases("0.19.5"))
def test_loops_beyond_the_grid_are_wrong_unpatched_and_right_patched(environment):
    module = "tests.real.deepspeed_loop_cases"
    before, after = reproduce(environment, module), reproduce(environment, module, defaults=True)
    assert {outcome.verdict for outcome in before} == {"silent", "crash"}, story(before)
    all_right(after)


@pytest.mark.parametrize("environment", releases("0.18.4"))
def test_buffers_stay_rounded_by_default_and_the_run_is_told(environment):
    all_right(reproduce(environment, "tests.real.bf16_buffer_cases", defaults=True))
