"""A slice of the public programs, and of the libraries' own tests."""

import json
import shutil

import pytest

from tests.real.support import assert_passes, on
from tools.downstream.programs import PROGRAMS
from tools.stacks.environment import ROOT
from tools.upstream_tests import __main__ as upstream
from tools.upstream_tests import libraries
from trainfix.repros.kit.judge import faults

JOBS = {
    "sentence-transformers-4": "^ranking and",
    "trl-0.17": "^(ORPO|GKD)",
    "llamafactory-0.9.1": "^(SFT of GPT-2|DPO)",
}
SUITES = {
    "torch": [],
    "accelerate": ["test_data_loader.py", "test_optimizer.py", "test_state_checkpointing.py"],
    "peft": ["test_loraplus.py", "test_low_level_api.py"],
}
# Appended to the package, so that it follows the real patches.
HARM = """
_apply = apply


def apply(*ids):
    import os

    import torch

    if os.environ["TRAINFIX_DISABLE"] == "0":
        torch.optim.swa_utils.update_bn = lambda *_, **__: None
    return _apply(*ids)
"""


@pytest.mark.parametrize("name", [on(PROGRAMS[job].environment(job), job, id=job) for job in JOBS])
def test_a_program_is_unharmed(name):
    runs = PROGRAMS[name].run_every_mode(name, only=JOBS[name])
    assert faults(runs[0]), "the slice meets no bug, and so shows nothing"
    assert_passes(PROGRAMS[name].remarks(name, runs))


@pytest.mark.parametrize(
    "name", [on(libraries.load(suite).environment(), suite, id=suite) for suite in SUITES]
)
def test_a_librarys_own_tests_still_pass(name, tmp_path):
    kept = tmp_path / "outcomes.json"
    assert upstream.main([name, *SUITES[name], "--jobs=1", f"--outcomes={kept}"]) == 0
    outcomes = [outcome for outcome, _ in json.loads(kept.read_text())["patched"].values()]
    assert "failed" not in outcomes, "a test that fails both ways checks nothing"


@pytest.mark.parametrize("name", [on(libraries.load("torch").environment(), "torch", id="torch")])
def test_a_harmful_trainfix_breaks_them(name, tmp_path, capsys):
    shutil.copytree(ROOT / "src/trainfix", tmp_path / "trainfix")
    with (tmp_path / "trainfix/__init__.py").open("a") as package:
        package.write(HARM)
    assert upstream.main([name, "test_swa_utils.py", "--jobs=1", f"--source={tmp_path}"]) == 1
    assert "broken: test_swa_utils.py::TestSWAUtils::test_update_bn" in capsys.readouterr().out
