"""trainfix.check_ranks(), on real gloo ranks."""

import json
import subprocess

import pytest

import trainfix
from tests.cli.support import PROGRAMS
from tests.cli.toy import MEAN, MEDIAN, SIDE, Toy, finish
from tests.real.support import on
from tools.stacks.environment import Environment
from trainfix.repros.kit.launchers import free_port

DIFFER = "the ranks are not in step:\n  "
ON_EVERY_RANK = {
    "alike": "in step",
    "one_skips_a_patch": f"{DIFFER}{MEAN}: selected on ranks 0, 2; off on rank 1",
    "one_is_disabled": f"{DIFFER}{SIDE}, {MEAN}: off on rank 0; selected on ranks 1, 2",
    "one_has_another_version": f"{DIFFER}toylib: 1.0 on ranks 0, 1; 1.1 on rank 2",
    "one_missed_an_earlier_meeting": ["in step", "in step"],
    "rank_0_died_in_an_earlier_attempt": f"{DIFFER}{MEDIAN}: selected on rank 0; off on ranks 1, 2",
    "they_drift_between_calls": [
        "in step",
        f"{DIFFER}{MEDIAN}: off on ranks 0, 1; selected on rank 2",
    ],
}


@pytest.fixture(scope="module", params=[on(Environment()), on(Environment("torch-1.4"))])
def outcomes(request, toy_product, tmp_path_factory):
    toy, stack = Toy(toy_product, tmp_path_factory.mktemp("ranks")), request.param
    toy.write("other-site/toylib/__init__.py", '__version__ = "1.1"')
    scenarios = [*ON_EVERY_RANK, "one_never_calls", "rank_0_never_calls", "the_stores_host_exits"]
    done = subprocess.run(
        [stack.python, PROGRAMS / "ranks.py", *scenarios],
        env=toy.variables(stack, GLOO_SOCKET_IFNAME="lo"),
        cwd=toy.folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("scenario", ON_EVERY_RANK)
def test_every_rank_reaches_the_same_verdict(outcomes, scenario):
    assert outcomes[scenario] == [ON_EVERY_RANK[scenario]] * 3


def test_it_times_out_on_a_rank_that_never_calls_and_spares_the_group(outcomes):
    messages, totals = zip(*outcomes["one_never_calls"])
    assert all("rank 2 did not call it within 3 s" in message for message in messages[:2])
    assert totals == (3, 3, 3)


def test_it_names_rank_0_when_that_never_calls(outcomes):
    assert all("rank 0 did not call it" in call for call in outcomes["rank_0_never_calls"][1:])


def test_it_says_so_when_rank_0_has_gone(outcomes):
    assert all(
        "has probably exited" in message for message in outcomes["the_stores_host_exits"][1:]
    )


def test_it_needs_a_process_group_and_a_positive_timeout(outcomes):
    assert "after torch.distributed.init_process_group()" in outcomes["without a group"]
    with pytest.raises(ValueError, match="positive number of seconds"):
        trainfix.check_ranks(timeout=0)


def test_two_torchrun_nodes_with_different_variables_both_fail(toy):
    code = "import torch, trainfix; torch.distributed.init_process_group(); trainfix.check_ranks()"
    command = ["torchrun", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = toy.write("train.py", code)
    nodes = [
        toy.start(
            *["run", "--", *command, f"--node-rank={node}", script],
            stack=Environment(),
            GLOO_SOCKET_IFNAME="lo",
            TRAINFIX_TOYLIB_WRONG_MEAN=str(node),
        )
        for node in (0, 1)
    ]
    for done in [finish(node) for node in nodes]:
        assert done.returncode and f"{MEAN}: off on rank 0; selected on rank 1" in done.stderr, (
            done.stderr
        )


@pytest.mark.parametrize("rendezvous", ["static", pytest.param("c10d", marks=pytest.mark.thorough)])
def test_it_passes_after_a_restart_and_in_a_group_made_again(toy, rendezvous):
    place = {
        "static": ["--master-addr=127.0.0.1", f"--master-port={free_port()}"],
        "c10d": ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"],
    }[rendezvous]
    command = ["torchrun", "--nproc-per-node=2", "--max-restarts=1", "--local-addr=127.0.0.1"]
    done = finish(
        toy.start("run", "--", *command, *place, PROGRAMS / "restart.py", stack=Environment())
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("in step") == 4
