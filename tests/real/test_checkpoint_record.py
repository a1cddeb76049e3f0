"""With TRAINFIX_REPORT, real checkpoints get the run's record, and a resume is compared with it."""

import json
from pathlib import Path

import pytest

from tests.real.support import on
from tools.stacks.environment import Environment
from trainfix.repros.kit.launchers import free_port

JOB = Path(__file__).with_name("checkpointing_job.py")
RECORDS = {  # of the checkpoints that are kept: an earlier one's goes with it
    "trainer": ["saved/checkpoint-2/trainfix.json"],
    "zero_trainer": [f"saved/checkpoint-2/{tag}trainfix.json" for tag in ("global_step2/", "")],
    "accelerate": ["saved/checkpoints/checkpoint_1/trainfix.json"],
    "deepspeed": ["saved/global_step1/trainfix.json"],
    "lightning": ["saved/.trainfix/step=2.ckpt.json"],
    "fabric": ["saved/.trainfix/state.ckpt.json"],
}
HELPERS = ("lightning-utilities==0.15.3", "torchmetrics==1.9.0")
OLDEST, OLDER, NEWER = (
    Environment(pins=(release, *HELPERS))
    for release in ("pytorch-lightning==1.9.5", "pytorch-lightning==2.4.0", "lightning==2.6.0")
)
FOUR = Environment("trainer-4")


@pytest.mark.parametrize(
    ("stack", "ranks", "frameworks"),
    [
        on(Environment(), Environment(), 2, ["deepspeed", "trainer", "accelerate"]),
        on(OLDEST, OLDEST, 1, ["lightning"], ci=False),
        on(OLDER, OLDER, 1, ["lightning", "fabric"]),
        on(NEWER, NEWER, 1, ["lightning:lightning.pytorch", "fabric:lightning.fabric"], ci=False),
        on(FOUR, FOUR, 2, ["deepspeed", "trainer", "accelerate"], ci=False),
        on(FOUR, FOUR, 2, ["zero_trainer"], ci=False, id="trainer-4 under ZeRO"),
    ],
)
def test_a_resume_under_other_patches_warns_once(stack, ranks, frameworks, tmp_path):
    launcher = ["torchrun", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    launcher = [*launcher, f"--master-port={free_port()}"] if ranks > 1 else ["python"]
    variables = {"TRAINFIX_REPORT": "reports", "DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    done = stack.run(
        "-m", "trainfix", "run", *launcher, JOB, *frameworks, cwd=tmp_path, **variables
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stderr.count(" is on, with ") == 1
    own = [json.loads(path.read_text()) for path in tmp_path.glob("reports/*")]
    assert {record["rank"] for record in own} == ({None, *range(ranks)} if ranks > 1 else {None})

    for name in (framework.partition(":")[0] for framework in frameworks):
        found = json.loads((tmp_path / f"{name}-0.json").read_text())
        assert sorted(found["records"]) == RECORDS[name]
        record = found["records"][RECORDS[name][0]]
        assert record.keys() == own[0].keys() and record["versions"] == own[0]["versions"]
        assert {patch["id"]: patch["state"] for patch in record["patches"]}[
            found["patch"]
        ] == "applied"
        assert (found["same"], found["again"], found["absent"]) == ([], [], []), name
        (other,) = found["other"]
        assert "saved under other result-changing patches" in other
        assert f"On then, and not now: {found['patch']}." in other
        for path, damaged in zip(RECORDS[name], sorted(found["damaged"]), strict=True):
            assert path in damaged and "is not JSON" in damaged
        is_first = name == frameworks[0].partition(":")[0]  # a process says it once
        assert ["No space left" in line for line in found["full"]] == [True] * is_first
        for rank in range(1, ranks):
            quiet = json.loads((tmp_path / f"{name}-{rank}.json").read_text())
            assert not quiet["other"] and not quiet["damaged"]
