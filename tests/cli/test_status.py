"""`trainfix status`, and `--check`, which installs the patches in a child process."""

import json
import re
import shutil
import signal

import pytest

from tests.cli.support import assert_none_left, trainfix, wait_until
from tests.cli.toy import MEAN, MEDIAN, SIDE, Toy, finish
from tests.real.support import INDEX, on
from tools.stacks.environment import ROOT, Environment
from trainfix.core.bug import SYMPTOMS
from trainfix.core.faults import known_faults

HANG = "import subprocess; open({!r}, 'w'); subprocess.run(['sleep', '900'])"


def status(toy, *options, **variables):
    done = toy.trainfix("status", "--json", *options, **variables)
    assert "Traceback" not in done.stderr
    return done.returncode, {entry["id"]: entry for entry in json.loads(done.stdout)["patches"]}


def test_it_lists_versions_and_then_the_patches_that_matter_here(toy):
    toy.install_toylib("1.5")
    done = toy.trainfix("status")
    assert done.returncode == 0
    assert done.stdout.splitlines()[1:-1] == [
        "  toylib 1.5",
        "  enable is off: a job is patched only by `trainfix run`, or by apply()",
        "",
        "Left with trainfix on, if the job has:",
        f"  {MEDIAN}: median() gives the first value (silent, opt-in)",
        "Cured with trainfix on:",
        f"  toylib: 1 bug, 1 silent ({MEAN})",
        "",
        "Patches: 1 pending, 1 off, 1 not-needed. --all lists each.",
    ]
    everything = toy.trainfix("status", "--all").stdout
    details = ["set TRAINFIX_TOYLIB_WRONG_MEDIAN=1", f"{MEAN}: toylib 1.5 has the bug", SIDE]
    positions = [everything.index(text) for text in details]
    assert positions == sorted(positions)
    data = json.loads(toy.trainfix("status", "--json").stdout)
    assert data["versions"] == {"sidelib": None, "toylib": "1.5"}
    has_bug = [(patch["id"], patch["has_bug"]) for patch in data["patches"]]
    assert has_bug == [(MEAN, True), (MEDIAN, True), (SIDE, False)]


@pytest.mark.parametrize(
    ("version", "have"), [("1.0", "have"), ("2.0rc1", "may have"), ("2.0", "")]
)
@pytest.mark.parametrize("name", ["TRAINFIX_DEFAULTS", "TRAINFIX_TOYLIB_WRONG_MEAN"])
def test_a_patch_that_is_off_shows_where_its_bug_is(toy, name, version, have):
    toy.install_toylib(version)
    text = toy.trainfix("status", **{name: "0"}).stdout
    doubt = "maybe, " if have == "may have" else ""
    shown = f"{MEAN}: mean() rounds down (silent, {doubt}off: {name}=0)"
    assert shown in text if have else MEAN not in text
    everything = toy.trainfix("status", "--all", **{name: "0"}).stdout
    assert (f"off ({name}=0), although these versions {have} the" in everything) == bool(have)


def test_all_lists_every_finding_and_the_worst_come_first(tmp_path):
    for name, version in {"deepspeed": "0.18.2", "torch": "2.6.0"}.items():
        (tmp_path / f"{name}.py").write_text(f"__version__ = {version!r}")
    variables = {"PYTHONPATH": f"{ROOT / 'src'}:{tmp_path}", "TRAINFIX_DEFAULTS": "0.2.0"}
    data = json.loads(trainfix("status", "--json", **variables).stdout)
    assert data["defaults"] == "0.2.0" and len(data["patches"]) == len(INDEX.ids)
    matter = [patch for patch in data["patches"] if patch["has_bug"] is not False]
    newer = [entry for entry in matter if entry["default_since"] == "0.4.0"]
    assert newer and {entry["state"] for entry in newer} == {"off"}

    head, *groups, _ = trainfix("status", "--all", **variables).stdout.split("\n\n")
    assert "with the defaults of 0.2.0" in head
    named = [re.findall(r"^  ([\w-]+)", group, re.MULTILINE) for group in groups]
    shown = [name for group in named for name in group]
    assert sorted(shown) == sorted(entry["id"] for entry in [*matter, *data["faults"]])
    bugs = {bug.id: bug for bug in (*map(INDEX.load, INDEX.ids), *known_faults())}
    for group in named:
        ranks = [(SYMPTOMS.index(bugs[name].symptom), bugs[name].meets.rarity) for name in group]
        assert ranks == sorted(ranks)
    setup_by_id = {patch["id"]: patch["setup"] for patch in data["patches"]}
    assert setup_by_id["deepspeed-zero2-accumulation"] == "ZeRO-2 with accumulation"


def test_it_names_what_an_earlier_launch_left_in_deepspeed_env(toy):
    lines = ["A=b", "TRAINFIX_DISABLE=0", "TRAINFIX_STRICT=1", "TRAINFIX_DISABLE=1"]
    toy.write(".deepspeed_env", "\n".join(lines))
    variables = {"TRAINFIX_STRICT": "1", "HOME": str(toy.site)}
    assert ".deepspeed_env sets TRAINFIX_DISABLE=1" in toy.trainfix("status", **variables).stdout
    assert json.loads(toy.trainfix("status", "--json", **variables).stdout)["deepspeed_env"] == [
        {"file": ".deepspeed_env", "name": "TRAINFIX_DISABLE", "value": "1"}
    ]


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
