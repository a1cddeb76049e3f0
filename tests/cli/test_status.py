"""`trainfix status`, and `--check`, which installs the patches in a child process."""

import json
import shutil
import signal

import pytest

from tests.cli.support import assert_none_left, wait_until
from tests.cli.toy import MEAN, MEDIAN, SIDE, Toy, finish
from tests.real.support import on
from tools.stacks.environment import Environment

HANG = "import subprocess; open({!r}, 'w'); subprocess.run(['sleep', '900'])"


def status(toy, *options, **variables):
    done = toy.trainfix("status", "--json", *options, **variables)
    assert "Traceback" not in done.stderr
    return done.returncode, {entry["id"]: entry for entry in json.loads(done.stdout)["patches"]}


def test_it_lists_versions_and_then_the_patches_that_matter_here(toy):
    toy.install_toylib("1.5")
    done = toy.trainfix("status")
    expected = ["toylib 1.5\n", "pending", f"{MEAN}: toylib 1.5 has the bug", MEDIAN, SIDE]
    positions = [done.stdout.index(text) for text in expected]
    assert (done.returncode, positions) == (0, sorted(positions))
    data = json.loads(toy.trainfix("status", "--json").stdout)
    assert data["versions"] == {"sidelib": None, "toylib": "1.5"}


def test_only_strict_makes_a_problem_an_exit_code(toy):
    assert status(toy, "--strict")[0] == 0
    assert status(toy, "--strict", TRAINFIX_TOYLIB_WRONG_MEAN="maybe")[0] == 1
    toy.install_toylib("2.0rc1")
    code, entries = status(toy)
    assert (code, entries[MEAN]["state"]) == (0, "unverified")
    assert status(toy, "--strict")[0] == status(toy, "--check")[0] == 1
    assert status(toy, TRAINFIX_STRICT="1", TRAINFIX_DEFAULTS="1")[0] == 1
    assert status(toy, "--check", TRAINFIX_TOYLIB_WRONG_MEAN="0")[0] == 0


def test_check_imports_the_modules_that_a_patch_waits_for(toy):
    toy.install_toylib("1.5", body="print('a banner')")
    code, entries = status(toy, "--check", TRAINFIX_TOYLIB_WRONG_MEDIAN="1")
    assert (code, entries[MEAN]["state"], entries[MEDIAN]["state"]) == (0, "applied", "applied")


@pytest.mark.parametrize("strict", ["0", "1"])
def test_check_finds_a_failure_that_only_installing_shows(toy, strict):
    toy.install_toylib("1.5")
    toy.write("site/toylib/order.py", "")
    variables = {"TRAINFIX_TOYLIB_WRONG_MEDIAN": "1", "TRAINFIX_STRICT": strict}
    assert status(toy, "--strict", **variables)[0] == 0
    code, entries = status(toy, "--check", **variables)
    assert (code, entries[MEAN]["state"], entries[MEDIAN]["state"]) == (1, "applied", "failed")
    assert entries[MEDIAN]["reason"] == "toylib.order:median does not exist"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("raise OSError('no libcuda')", "import sidelib raised OSError: no libcuda"),
        ("import absent", "No module named 'absent'"),
        ("raise SystemExit('no licence')", "exited with code 1: no licence"),
        ("import os; os._exit(0)", "exited with code 0"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_check_blames_a_broken_import_on_that_library_alone(toy, body, reason):
    toy.install_sidelib(body)
    code, entries = status(toy, "--check")
    assert (code, entries[SIDE]["state"], entries[MEAN]["state"]) == (1, "failed", "applied")
    assert reason in entries[SIDE]["reason"]


def test_check_passes_over_a_module_whose_optional_dependency_is_absent(toy):
    toy.install_toylib("1.5")
    toy.write("site/toylib/order.py", "try: import plots\nexcept ImportError: raise ImportError")
    code, entries = status(toy, "--check", TRAINFIX_TOYLIB_WRONG_MEDIAN="1")
    assert (code, entries[MEDIAN]["reason"]) == (0, "toylib.order needs plots, which is absent")


def test_check_has_a_time_limit(toy):
    toy.install_toylib(body=HANG.format(str(toy.folder / "hanging")))
    code, entries = status(toy, "--check", "--timeout", "1", TOY=str(toy.folder))
    assert code == 1 and "ran past 1 s" in entries[MEAN]["reason"]
    assert_none_left("TOY", toy.folder)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_check_leaves_no_process_behind(toy, ending):
    toy.install_toylib(body=HANG.format(str(toy.folder / "hanging")))
    process = toy.start("status", "--check", TOY=str(toy.folder), TMPDIR=str(toy.folder))
    assert wait_until((toy.folder / "hanging").exists)
    process.send_signal(ending)
    assert "Traceback" not in finish(process).stderr
    assert_none_left("TOY", toy.folder)
    assert not list(toy.folder.glob("trainfix-*"))


def test_a_patch_file_that_cannot_load_fails_alone(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    broken = Toy(shutil.copytree(toy.product, folder / "product"), folder)
    broken.write("product/trainfix/patches/toylib/typo.py", "oops")
    code, entries = status(broken, "--check")
    assert (code, entries["toylib-typo"]["state"], entries[MEAN]["state"]) == (
        1,
        "failed",
        "applied",
    )
    assert broken.trainfix("verify", "toylib-typo").returncode == 1
    assert MEAN in broken.trainfix("audit", broken.write("pins", "toylib==1.0")).stdout


@pytest.mark.parametrize("stack", [on(Environment()), on(Environment("torch-1.4"))])
def test_check_installs_the_real_patches(stack):
    done = stack.run("-m", "trainfix", "status", "--check", "--json")
    states = {entry["state"] for entry in json.loads(done.stdout)["patches"]}
    assert done.returncode == 0 and "applied" in states and "pending" not in states, done.stdout
