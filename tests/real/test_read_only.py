"""An image whose file system cannot be written, as under `docker run --read-only`."""

import json

from tools.stacks.environment import Environment

# Permissions would not stop root, and a mount needs privileges. So every write is refused here.
READ_ONLY = """
import errno, os, sys

def refuse_writes(event, arguments):
    opens = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event == "os.mkdir" or (opens and arguments[0] != os.devnull):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), arguments[0])

sys.addaudithook(refuse_writes)
"""
MAIN_JOB = """
import trainfix
trainfix.apply(strict=True)
import torch
counted = torch.ones(1001).bfloat16().histc(1).item()
print(counted, trainfix.status()["torch-histogram-low-precision"].state)
"""


def run_read_only(tmp_path, *arguments):
    (tmp_path / "sitecustomize.py").write_text(READ_ONLY)
    environment = Environment()
    path = f"{tmp_path}:{environment.variables()['PYTHONPATH']}"
    return environment.run(*arguments, PYTHONPATH=path, PYTHONDONTWRITEBYTECODE="")


def test_patches_apply(tmp_path):
    done = run_read_only(tmp_path, "-c", MAIN_JOB)
    assert done.stdout.split() == ["1001.0", "applied"], done.stderr


def test_status_reports(tmp_path):
    done = run_read_only(tmp_path, "-m", "trainfix", "status", "--json")
    states = {patch["id"]: patch["state"] for patch in json.loads(done.stdout)["patches"]}
    assert states["torch-histogram-low-precision"] == "pending"


def test_verify_says_that_it_needs_a_folder(tmp_path):
    done = run_read_only(tmp_path, "-m", "trainfix", "verify", "torch-histogram-low-precision")
    assert done.returncode == 2
    assert "TMPDIR" in done.stderr and "Traceback" not in done.stderr
