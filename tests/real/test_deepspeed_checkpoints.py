"""A checkpoint written with the DeepSpeed patches loads without them, and the other way round."""

import json

import pytest

from tests.real.support import on, story
from tools.evidence.releases import releases_of
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit import runner

environment_of = releases_of("deepspeed").environment


def exchange(environment, jobs, patched, **folders):
    env = environment.variables(JOBS=json.dumps(jobs), **folders)
    run = runner.run(
        "tests.real.checkpoint_cases", defaults=patched, python=environment.python, env=env
    )
    assert [outcome.verdict for outcome in run] == ["right"] * len(jobs), story(run)
    return [states for outcome in run for states in outcome.results]


def both_ways(environment, jobs, unpatched_jobs, folder):
    """Pairs of a rank's state as written, and as read on the other side."""
    plain, fixed = str(folder / "plain"), str(folder / "fixed")
    first = exchange(environment, unpatched_jobs, False, WRITE_TO=plain)
    second = exchange(environment, jobs, True, READ_FROM=plain, WRITE_TO=fixed)
    third = exchange(environment, unpatched_jobs, False, READ_FROM=fixed)
    sides = zip([*first, *second], [*second, *third])
    return [(writer["written"], reader["read"]) for writer, reader in sides]


@pytest.mark.parametrize("environment", [on(environment_of("0.16.9"))])
def test_the_whole_state_crosses_in_both_directions(environment, tmp_path):
    jobs = [
        deepspeed_job(stage=2, groups="empty-first", scheduler="lambda"),
        deepspeed_job(stage=3, groups="empty-middle", scheduler="lambda"),
        deepspeed_job(stage=3, groups="frozen-first", scheduler="lambda"),
        deepspeed_job(
            stage=2, offload=True, accumulation=5, weights="conditional", scheduler="WarmupCosineLR"
        ),
    ]
    # Unpatched ZeRO-2 cannot start with a frozen group: its user leaves the group empty.
    frozen = deepspeed_job(stage=2, groups="frozen-first", scheduler="lambda")
    emptied = frozen._replace(groups="empty-first")
    for written, read in both_ways(environment, [*jobs, frozen], [*jobs, emptied], tmp_path):
        assert written["momentum"] and read == written


@pytest.mark.parametrize("environment", [on(environment_of("0.18.4"))])
def test_weights_cross_where_deepspeed_alone_keeps_no_optimizer_state(environment, tmp_path):
    jobs = [deepspeed_job(stage=0, precision="bf16")]
    for written, read in both_ways(environment, jobs, jobs, tmp_path):
        assert read["weights"] == written["weights"]
