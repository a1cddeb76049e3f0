"""What a job's log shows of trainfix, at each TRAINFIX_LOG_LEVEL."""

import subprocess
import sys

import pytest

from tests.cli.toy import MEAN

JOB = "import toylib, toylib.order, sidelib; toylib.mean([1, 2]); toylib.mean([1, 2])"
STATE, ON, CORRECTED, TRIGGERED = f"{MEAN} is applied", " is on, ", "corrected this", " triggered"
LINES = (STATE, ON, CORRECTED, TRIGGERED)


def logged(toy, code=JOB, under_run=True, **variables):
    toy.install_sidelib()
    before = [sys.executable, "-m", "trainfix", "run"] if under_run else []
    command = [*before, sys.executable, "-c", code]
    done = subprocess.run(command, env=toy.variables(**variables), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return done.stderr


def kinds(log):
    return sorted(kind for kind in LINES for _ in range(log.count(kind)))


@pytest.mark.parametrize(
    ("level", "under_run", "expected"),
    [
        ("", True, [ON, CORRECTED]),
        ("", False, [CORRECTED]),
        ("debug", False, LINES),
        (" INFO ", False, [ON, CORRECTED, TRIGGERED]),
        ("warning", True, [CORRECTED]),
        ("error", True, []),
        ("40", False, []),
    ],
)
def test_each_level_shows_its_lines_once(toy, level, under_run, expected):
    code = JOB if under_run else f"import trainfix; trainfix.apply(); {JOB}"
    assert kinds(logged(toy, code, under_run, TRAINFIX_LOG_LEVEL=level)) == sorted(expected)


def test_a_bad_level_names_the_nearest(toy):
    log = logged(toy, "import trainfix", under_run=False, TRAINFIX_LOG_LEVEL="degub")
    assert "did you mean 'debug'?" in log


def test_the_one_line_counts_every_library_and_names_the_pin(toy):
    log = logged(toy, TRAINFIX_DEFAULTS="0.2")
    assert "with 2 patches for sidelib 1.0, toylib 1.0 (the defaults of 0.2.0)\n" in log


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"RANK": "0", "SLURM_PROCID": "3"}, 1),
        ({"RANK": "1", "SLURM_PROCID": "0"}, 0),
        ({"OMPI_COMM_WORLD_RANK": "2"}, 0),
        ({"LOCAL_RANK": "1"}, 0),
        ({"NODE_RANK": "1"}, 0),
        ({"NODE_RANK": "1", "RANK": "0", "LOCAL_RANK": "0"}, 1),
        ({"LOCAL_RANK": "-1", "RANK": ""}, 1),
        ({"TRAINFIX_DISABLE": "1"}, 0),
    ],
    ids=str,
)
def test_only_a_patched_first_rank_says_it(toy, variables, count):
    assert logged(toy, **variables).count(ON) == count


def test_a_process_with_no_framework_says_nothing(toy):
    assert logged(toy, "pass") == ""


def test_the_line_goes_through_the_jobs_own_logging(toy):
    setup = "import logging; logging.basicConfig(format='%(levelname)s %(name)s %(message)s')"
    log = logged(toy, f"{setup}; {JOB}")
    assert log.startswith("INFO trainfix trainfix: version") and log.count(ON) == 1
    quiet = f"import logging; logging.getLogger('trainfix').setLevel('ERROR'); {JOB}"
    assert logged(toy, quiet) == ""
