"""TRAINFIX_REPORT: each process leaves its record, whole or not at all."""

import json
import subprocess
import sys

import pytest

from tests.cli.toy import MEAN

START = "import os, trainfix; trainfix.apply(); import toylib\n"
MEET_BUG = "print(toylib.mean([1, 2]), flush=True)\n"


def job(toy, code, folder="out/reports", **variables):
    env = toy.variables(TRAINFIX_REPORT=folder, **variables)
    command = [sys.executable, "-c", START + code]
    return subprocess.run(command, env=env, cwd=toy.folder, capture_output=True, text=True)


def records(folder):
    """Any other file in the folder, such as a draft, fails the test."""
    assert {path.suffix for path in folder.iterdir()} <= {".json"}
    return [json.loads(path.read_text()) for path in sorted(folder.iterdir())]


def of_mean(record):
    (entry,) = [patch for patch in record["patches"] if patch["id"] == MEAN]
    return entry["state"], entry["triggered"]


@pytest.mark.parametrize(
    ("code", "variables", "expected"),
    [
        ("os.chdir('site')", {}, ("applied", False)),
        ("raise SystemExit(3)", {}, ("applied", False)),
        (f"{MEET_BUG}1 / 0", {}, ("applied", True)),
        (f"{MEET_BUG}os.kill(os.getpid(), 9)", {}, ("applied", True)),
        (MEET_BUG, {"TRAINFIX_DISABLE": "1"}, ("off", False)),
    ],
)
def test_it_is_written_at_a_trigger_and_at_exit(toy, code, variables, expected):
    job(toy, code, RANK="3", **variables)
    (record,) = records(toy.folder / "out/reports")
    assert (of_mean(record), record["rank"], record["versions"]["toylib"]) == (expected, 3, "1.0")


def test_a_fix_may_hold_its_trigger_from_before_it_was_installed(toy):
    early = "from trainfix.patches.toylib.wrong_mean import patch; trigger = patch.trigger"
    code = f"{early}\n{START}trigger(); os.kill(os.getpid(), 9)"
    env = toy.variables(TRAINFIX_REPORT="reports")
    subprocess.run([sys.executable, "-c", code], env=env, cwd=toy.folder)
    assert list(map(of_mean, records(toy.folder / "reports"))) == [("applied", True)]


def test_each_process_has_a_file_of_its_own(toy):
    job(toy, f"if os.fork() == 0:\n {MEET_BUG} os._exit(0)\nos.wait()")
    job(toy, "")
    found = sorted(map(of_mean, records(toy.folder / "out/reports")))
    assert found == [("applied", False), ("applied", False), ("applied", True)]


def test_a_write_that_fails_half_way_leaves_the_last_whole_record(toy):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    done = job(toy, f"{MEET_BUG}trainfix.revert(); {full_disk}")
    assert done.returncode == 0 and done.stderr.count("cannot write the report into") == 1
    assert list(map(of_mean, records(toy.folder / "out/reports"))) == [("applied", True)]


def test_a_folder_is_read_as_people_type_it(toy):
    job(toy, "", folder=' "~/My Runs" ', HOME=str(toy.folder))
    assert len(records(toy.folder / "My Runs")) == 1


@pytest.mark.parametrize(
    ("folder", "warning"),
    [
        ("file", "not a local folder"),
        ("s3://bucket/runs", "not a local folder"),
        ("file/within", "cannot write the report into"),
        ("1", "It takes a folder"),
    ],
)
def test_a_folder_that_cannot_be_used_warns_once_and_the_job_goes_on(toy, folder, warning):
    toy.write("file", "")
    done = job(toy, MEET_BUG, folder=folder)
    assert (done.returncode, done.stdout, done.stderr.count(warning)) == (0, "1.5\n", 1)
    assert {path.name for path in toy.folder.iterdir()} == {"file", "site"}
