"""`trainfix verify`: verdicts, exit codes, time limits, and no process left behind."""

import json
import signal

import pytest

from tests.cli.support import assert_none_left, wait_until
from tests.cli.toy import MEAN, SIDE, finish
from tests.real.support import on
from tools.stacks.environment import Environment
from trainfix.core.settings import variable


def verify(toy, *ids, **variables):
    done = toy.trainfix("verify", "--json", *ids, **variables)
    assert "Traceback" not in done.stderr
    return done.returncode, {result["id"]: result for result in json.loads(done.stdout)["patches"]}


@pytest.mark.parametrize("stack", [on(Environment("tools")), on(Environment("torch-1.4"))])
def test_it_shows_both_outcomes_with_progress(toy, stack):
    done = toy.trainfix("verify", stack=stack)
    assert done.returncode == 0
    assert done.stdout.split("\n") == [
        f"{MEAN}: fixed",
        "  ran on the CPU",
        "  one and two",
        "    unpatched  silent: it rounded down",
        "    patched    right",
        "",
        "1 fixed",
        "",
    ]
    assert f"[1/1] {MEAN}, unpatched\n  one and two\n[1/1] {MEAN}, patched" in done.stderr


@pytest.mark.parametrize(
    ("behaviour", "code", "verdict", "reason"),
    [
        ("bad fix", 1, "wrong", "it rounded down"),
        ("no trigger", 0, "not-reproduced", "did not trigger"),
        ("no bug", 0, "not-reproduced", "even without the patch"),
        ("no import", 0, "not-reproduced", "still pending: it waits for toylib, which"),
        ("no import, and wrong", 1, "wrong", "still pending: it waits for toylib, which"),
        ("no device", 2, "cannot-run", "there is no device"),
        ("no device at first", 2, "cannot-run", "without the patch, there is no device"),
    ],
)
def test_verdicts(toy, behaviour, code, verdict, reason):
    found, results = verify(toy, TOY=behaviour)
    assert (found, results[MEAN]["verdict"]) == (code, verdict)
    assert reason in results[MEAN]["reason"]


def test_a_patch_is_not_credited_with_another_patchs_cure(toy):
    """Not even when that other patch needs it."""
    toy.install_sidelib()
    for variables in ({}, {"TRAINFIX_TOYLIB_WRONG_MEAN": "force"}):
        code, results = verify(toy, MEAN, TOY="another bug", **variables)
        assert (code, results[MEAN]["verdict"]) == (0, "not-reproduced")
        assert results[MEAN]["reason"].endswith(f"even without the patch, given {SIDE}")


def test_a_forced_patch_is_off_in_the_run_without_it(toy):
    toy.install_sidelib()
    assert verify(toy, MEAN, TRAINFIX_TOYLIB_WRONG_MEAN="force")[1][MEAN]["verdict"] == "fixed"


def test_cannot_run_is_never_counted_as_passed(toy):
    toy.install_sidelib()
    done = toy.trainfix("verify", TOY="no device")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 fixed, 1 cannot-run")
    assert verify(toy, SIDE, MEAN, TOY="no device")[0] == 2


def test_a_library_that_cannot_be_imported_is_no_fault_of_the_patch(toy):
    toy.install_toylib(body="raise OSError('no libcuda')")
    code, results = verify(toy)
    assert (code, results[MEAN]["verdict"]) == (2, "cannot-run")
    assert "no libcuda" in results[MEAN]["reason"]


def test_a_patch_that_is_left_alone_is_wrong_until_forced(toy):
    toy.install_toylib("2.0rc1")
    code, results = verify(toy)
    assert code == 1 and "the patch is unverified" in results[MEAN]["reason"]
    assert verify(toy, TRAINFIX_TOYLIB_WRONG_MEAN="force")[1][MEAN]["verdict"] == "fixed"


def test_nothing_runs_where_no_patch_applies(toy):
    toy.install_toylib("2.0")
    assert verify(toy) == (0, {})
    code, results = verify(toy, MEAN)
    assert (code, results[MEAN]["verdict"], results[MEAN]["cases"]) == (0, "not-needed", [])


@pytest.mark.parametrize(
    "variables",
    [
        {"TRAINFIX_DEFAULTS": "1", "TRAINFIX_TOYLIB_WRONG_MEAN": "force"},
        {"TRAINFIX_DISABLE": "1"},
        {"MASTER_ADDR": "head.invalid", "RANK": "7", "WORLD_SIZE": "8"},
    ],
    ids=str,
)
def test_a_jobs_variables_do_not_reach_the_runs(toy, variables):
    assert verify(toy, **variables)[1][MEAN]["verdict"] == "fixed"


def test_a_hang_ends_at_the_time_limit(toy):
    hanging = toy.folder / "hanging"
    code, results = verify(toy, TOY="brief hang", TOY_HANGING=str(hanging))
    assert (code, results[MEAN]["cases"][0]["patched"]["verdict"]) == (1, "hang")
    assert_none_left("TOY_HANGING", hanging)


@pytest.mark.parametrize("moment", ["hang", "hang at start-up"])
@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=repr
)
def test_it_leaves_nothing_behind(toy, ending, moment):
    hanging, scratch = toy.folder / "hanging", toy.folder / "tmp"
    scratch.mkdir()
    process = toy.start("verify", TOY=moment, TOY_HANGING=str(hanging), TMPDIR=str(scratch))
    assert wait_until(hanging.exists)
    process.send_signal(ending)
    done = finish(process)
    assert_none_left("TOY_HANGING", hanging)
    assert done.returncode in (128 + ending, -signal.SIGKILL) and "Traceback" not in done.stderr
    assert list(scratch.iterdir()) == []


def verify_really(environment, patch):
    forced = {variable(patch): "force"}
    done = environment.run("-m", "trainfix", "verify", "--json", patch, **forced)
    return json.loads(done.stdout)["patches"][0]


@pytest.mark.parametrize(
    ("environment", "device", "words"),
    [
        on(Environment(), Environment(), "cpu", "ran on the CPU"),
        on(Environment().on_gpus(), Environment().on_gpus(), "cuda", "ran on a GPU (simulated)"),
    ],
)
def test_it_says_on_which_device_a_verdict_was_reached(environment, device, words):
    patch = "torch-update-bn-modes"
    result = verify_really(environment, patch)
    assert (result["verdict"], result["devices"]) == ("fixed", [device])
    assert {case["patched"]["device"] for case in result["cases"]} == {device}
    assert words in environment.run("-m", "trainfix", "verify", patch).stdout


@pytest.mark.thorough
def test_a_patch_forced_on_a_fixed_release_gets_no_credit_for_one_that_it_needs():
    result = verify_really(Environment(standin="fake_cuda"), "deepspeed-zero0-frozen-decay")
    assert result["verdict"] == "not-reproduced", result


@pytest.mark.thorough
def test_a_patch_is_held_to_its_own_bug_and_not_to_a_crash_that_comes_first():
    environment = Environment("trainer-4", ("deepspeed==0.16.9",))
    result = verify_really(environment, "transformers-deepspeed-loss-scale")
    unpatched = {case["unpatched"]["verdict"] for case in result["cases"]}
    assert (result["verdict"], unpatched) == ("fixed", {"silent", "right"}), result
