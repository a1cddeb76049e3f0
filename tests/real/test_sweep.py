"""The sweep's command, on a real release."""

import pytest

from tools.stacks.environment import Environment
from tools.sweep.results import Results

WHERE = "torch-2.6+deepspeed==0.18.2+fp16_cpu"
AFFECTED, FIXED = "deepspeed-zero2-accumulation", "deepspeed-zero3-mixed-dtypes"


def sweep(*arguments):
    return Environment("tools").run("-m", "tools.sweep", *arguments)


@pytest.mark.old_stack
def test_it_records_a_release_and_resumes(tmp_path):
    path = tmp_path / "results.json"
    arguments = ["deepspeed==0.18.2", "--results", path, "--patch", AFFECTED, "--patch", FIXED]
    first = sweep(*arguments)
    assert (first.returncode, first.stdout) == (0, "1 cured, 1 unaffected\n"), first.stderr
    assert Results(path).findings[AFFECTED, WHERE].unpatched == ("silent",)
    second = sweep(*arguments)
    assert "swept" in first.stderr and "swept" not in second.stderr
    assert second.stdout == first.stdout


@pytest.mark.old_stack
@pytest.mark.parametrize("release", ["0.5.0", "0.7.4"])
def test_an_old_release_still_gives_the_recorded_verdicts(tmp_path, release):
    done = sweep(f"deepspeed=={release}", "--results", tmp_path / "results.json")
    assert done.returncode == 0, done.stdout + done.stderr
    found, recorded = Results(tmp_path / "results.json").findings, Results().findings
    assert found and {key: found[key].verdict for key in found} == {
        key: recorded[key].verdict for key in found
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["numpy==2.0"], "no patch for numpy"),
        (["deepspeed==newest"], "'newest' is not a release number"),
        (["--patch", "deepspeed-zero2-acumulation"], f"did you mean '{AFFECTED}'"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    done = sweep(*arguments)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr
