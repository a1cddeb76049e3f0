"""`trainfix run` under the real launchers: each rank gets a default patch and an opt-in one."""

import json
from pathlib import Path

import pytest

from tests.cli.support import PROGRAMS
from tests.cli.toy import finish
from tests.real.support import on
from tools.stacks.environment import Environment
from trainfix.repros.kit.launchers import free_port

TRAIN = PROGRAMS / "train.py"
DEFAULT, WITH_MPI = Environment(), Environment("torch-2.1")
VARIABLES = {
    "TRAINFIX_TOYLIB_WRONG_MEDIAN": "1",
    "DS_ACCELERATOR": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
}
PDSH = """#!/bin/sh
while [ "$1" != -w ]; do shift; done
shift 2
exec env -i PATH="$PATH" bash -c "$(echo "$*" | sed s/=%n/=0/)"
"""


@pytest.fixture
def launch(toy):
    toy.install_toylib("1.5")
    return lambda stack, *command: toy.start("run", "--", *command, stack=stack, **VARIABLES)


def assert_patched(toy, processes, ranks=2):
    ended = [finish(process) for process in processes]
    log = "".join(done.stdout + done.stderr for done in ended)
    assert [done.returncode for done in ended] == [0] * len(ended), log
    assert log.count(" is on, with ") == 1, "the first rank says so, and no launcher or worker"
    results = [json.loads(path.read_text()) for path in toy.folder.glob("rank-*.json")]
    assert results == [[1.5, 5]] * ranks


def test_torchrun_on_two_nodes(toy, launch):
    shared = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = [launch(DEFAULT, "torchrun", *shared, f"--node-rank={node}", TRAIN) for node in (0, 1)]
    assert_patched(toy, nodes)


def test_deepspeed(toy, launch):
    options = ["--hostfile", toy.write("hosts", "127.0.0.1 slots=2"), "--no_ssh_check"]
    options += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    assert_patched(toy, [launch(DEFAULT, "deepspeed", *options, TRAIN)])


def test_accelerate_launch(toy, launch):
    options = ["--multi_gpu", "--num_processes=2", f"--main_process_port={free_port()}"]
    assert_patched(toy, [launch(DEFAULT, "accelerate", "launch", *options, TRAIN)])


def test_a_variable_does_not_stick_to_accelerates_next_launch(toy):
    """accelerate appends its environment to .deepspeed_env, which DeepSpeed exports on each node.

    In place of pdsh and ssh, a script runs the first node's command here, in an empty environment.
    """
    toy.install_toylib("1.5")
    toy.write("bin/ssh", "#!/bin/sh").chmod(0o755)
    toy.write("bin/pdsh", PDSH).chmod(0o755)
    options = ["--use_deepspeed", "--num_machines=2", "--machine_rank=0", "--num_processes=2"]
    options += ["--deepspeed_hostfile", toy.write("hosts", "127.0.0.1 slots=1\nlocalhost slots=1")]
    options += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    path = f"{toy.folder / 'bin'}:{DEFAULT.variables()['PATH']}"
    for once, expected in [({"TRAINFIX_DISABLE": "1"}, [1, 9]), ({}, [1.5, 5])]:
        command = ["run", "--", "accelerate", "launch", *options, TRAIN]
        done = toy.trainfix(*command, stack=DEFAULT, PATH=path, **VARIABLES, **once)
        assert done.returncode == 0, done.stdout + done.stderr
        assert json.loads((toy.folder / "rank-0.json").read_text()) == expected
        assert "TRAINFIX_DISABLE=1\n" in (toy.folder / ".deepspeed_env").read_text()


def test_a_spawned_dataloader_worker(toy, launch):
    assert_patched(toy, [launch(DEFAULT, "python", TRAIN, "--worker")], ranks=1)


@pytest.mark.parametrize("launcher", ["horovodrun", "mpiexec"])
@pytest.mark.parametrize("stack", [on(WITH_MPI)])
def test_mpi(toy, launch, stack, launcher):
    assert_patched(toy, [launch(stack, launcher, "-np", "2", "python", TRAIN)])


@pytest.mark.parametrize("stack", [on(Environment(WITH_MPI.stack, ("deepspeed==0.15.4",)))])
def test_variables_reach_the_ranks_of_deepspeeds_multi_node_launcher(toy, launch, stack):
    """The real mpirun starts from an empty environment, as it would behind ssh."""
    mpirun = Path(stack.python).with_name("mpirun")
    toy.write("bin/mpirun", f'#!/bin/sh\nexec env -i PATH="$PATH" {mpirun} "$@"').chmod(0o755)
    path = f"PATH={toy.folder / 'bin'}:{stack.variables()['PATH']}"
    hosts = toy.write("hosts", "127.0.0.1 slots=1\nlocalhost slots=1")
    options = ["--hostfile", hosts, "--no_ssh_check", "--master_addr=127.0.0.1"]
    options += ["--launcher=mpich", "--launcher_args=-launcher fork"]
    # This release spoils PYTHONPATH's last entry, which here would be the release itself.
    runner = ["sh", "-c", 'PYTHONPATH="$PYTHONPATH:spare" exec env "$@"', "sh", path]
    runner += ["python", "-m", "deepspeed.launcher.runner"]
    assert_patched(toy, [launch(stack, *runner, *options, TRAIN)])
