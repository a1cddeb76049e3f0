"""`trainfix run`, and `trainfix enable`, which makes it permanent."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.support import ZERO2, assert_refused
from tests.cli.toy import MEAN, finish
from tests.real.support import on
from tools.stacks.environment import ROOT, Environment
from trainfix import __version__

PRINT_MEAN = "import toylib; print(toylib.mean([1, 2]))"
PATCHED, UNPATCHED = "1.5\n", "1\n"


def python(toy, code, **options):
    return toy.trainfix("run", "--", sys.executable, "-c", code, **options)


@pytest.mark.parametrize("stack", [on(Environment("tools")), on(Environment("torch-1.4"))])
def test_it_patches_a_python_that_a_shell_starts(toy, stack):
    done = toy.trainfix("run", "--", "sh", "-c", f"cd / && python -c '{PRINT_MEAN}'", stack=stack)
    warning = "toylib-wrong-mean corrected this run. Without trainfix, means were rounded down."
    assert (done.returncode, done.stdout) == (0, PATCHED)
    line = f"version {__version__} is on, with 1 patch for toylib 1.0"
    assert done.stderr == f"trainfix: {line}\ntrainfix: {warning}\n"


@pytest.mark.parametrize(
    "variable", ["TRAINFIX_DISABLE=1", "TRAINFIX_DEFAULTS=0", "TRAINFIX_TOYLIB_WRONG_MEAN=0"]
)
def test_the_variables_choose_the_patches(toy, variable):
    assert python(toy, PRINT_MEAN, **dict([variable.split("=")])).stdout == UNPATCHED


def test_a_variable_that_a_child_unsets_stays_unset(toy):
    child = [sys.executable, "-c", PRINT_MEAN]
    unset = f"import os; del os.environ['TRAINFIX_DISABLE']; os.execv({child[0]!r}, {child!r})"
    assert python(toy, unset, TRAINFIX_DISABLE="1").stdout == PATCHED


@pytest.mark.parametrize("dashes", [["--"], []])
def test_arguments_and_the_exit_code_are_the_commands_own(toy, dashes):
    done = toy.trainfix("run", *dashes, "sh", "-c", 'echo "$@"; exit 7', "sh", "--help", "--", "-x")
    assert (done.returncode, done.stdout) == (7, "--help -- -x\n")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGUSR1, signal.SIGPIPE], ids=repr)
def test_signals_are_the_commands_own(toy, ending):
    process = toy.start("run", "--", "sh", "-c", "echo $$; exec sleep 900")
    assert int(process.stdout.readline()) == process.pid
    process.send_signal(ending)
    assert finish(process).returncode == -ending


def test_the_users_sitecustomize_runs_once_and_keeps_its_name(toy):
    toy.write("site/sitecustomize.py", "import os; os.environ['RAN'] += 'x'; theirs = True")
    code = f"import os, sitecustomize; print(os.environ['RAN'], sitecustomize.theirs); {PRINT_MEAN}"
    nested = [sys.executable, "-m", "trainfix", "run", "env", "RAN=", sys.executable, "-c", code]
    assert toy.trainfix("run", *nested, RAN="").stdout == "x True\n" + PATCHED


def test_an_error_in_the_users_sitecustomize_is_shown_and_stops_nothing(toy):
    toy.write("site/sitecustomize.py", "import os\nif 'BREAK' in os.environ: import absent")
    done = toy.trainfix("run", "env", "BREAK=1", sys.executable, "-c", PRINT_MEAN)
    assert done.stdout == PATCHED and "No module named 'absent'" in done.stderr


def test_strict_mode_stops_a_script_before_it_starts(toy):
    toy.install_toylib("2.0rc1")
    done = python(toy, "print('started')", TRAINFIX_STRICT="1")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"trainfix: {MEAN} is unverified")


def test_a_command_that_cannot_start_gets_one_line(toy):
    assert_refused(toy.trainfix("run", "--"), "needs a command")
    assert_refused(toy.trainfix("run", "--", "no-such-program"), "cannot run no-such-program")
    assert_refused(toy.trainfix("run", "--", toy.write("train.py", "")), "run -- python")


class Image:
    """A new virtual environment that has trainfix's dependencies, and nothing else."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.folder, self.python = folder, str(folder / "bin/python")
        [self.site] = folder.glob("lib/python*/site-packages")
        for dependency in ("wrapt", "packaging"):
            (self.site / dependency).symlink_to(Path(sysconfig.get_path("purelib"), dependency))

    def run(self, program, *arguments, **extra):
        return subprocess.run(
            [self.folder / "bin" / program, *arguments],
            env={"PATH": os.environ["PATH"], **extra},
            cwd=self.folder,
            capture_output=True,
            text=True,
        )


@pytest.fixture
def image(toy):
    image = Image(toy.folder / "image")
    (image.site / "trainfix").symlink_to(toy.product / "trainfix")
    (image.site / "toylib").symlink_to(toy.site / "toylib")
    return image


def test_it_is_harmless_in_a_python_that_lacks_trainfix(image, toy):
    other = Image(toy.folder / "other")
    (other.site / "sitecustomize.py").write_text("print('theirs')")
    command = ["-m", "trainfix", "run", "--", other.python, "-c", "print('ran')"]
    done = image.run("python", *command, TRAINFIX_STRICT="1")
    assert (done.returncode, done.stdout, done.stderr) == (0, "theirs\nran\n", "")


def test_it_survives_a_launcher_that_leaves_quotes_around_the_path(image):
    script = f"""PYTHONPATH='"/cwd:'$PYTHONPATH'"' {image.python} -c '{PRINT_MEAN}'"""
    assert image.run("python", "-m", "trainfix", "run", "sh", "-c", script).stdout == PATCHED


def test_enable_patches_every_process_until_it_is_undone(image, toy):
    (image.site / "sitecustomize.py").write_text("import sys; sys.theirs = True")
    code = f"import sys; assert sys.theirs; {PRINT_MEAN}"
    assert image.run("python", "-c", code, TRAINFIX_DEFAULTS="1").stdout == UNPATCHED
    assert image.run("python", "-m", "trainfix", "enable").returncode == 0
    assert image.run("python", "-I", "-c", code).stdout == PATCHED
    assert image.run("python", "-c", code, TRAINFIX_DISABLE="1").stdout == UNPATCHED
    assert f"{MEAN}: fixed" in image.run("python", "-m", "trainfix", "verify").stdout

    bad = {"TRAINFIX_STRICT": "1", "TRAINFIX_DISABEL": "1"}
    assert image.run("python", "-c", code, **bad).returncode == 1
    assert_refused(image.run("python", "-m", "trainfix", "status", **bad), "TRAINFIX_DISABEL")

    for _ in range(2):
        assert image.run("python", "-m", "trainfix", "enable", "--undo").returncode == 0
    assert image.run("python", "-c", code).stdout == UNPATCHED


@pytest.mark.parametrize(
    ("version", "variables", "cause"),
    [
        ("1.0", {"TRAINFIX_DISABEL": "1"}, "did you mean TRAINFIX_DISABLE?"),
        ("1.0", {"TRAINFIX_DISABEL": "1", "TRAINFIX_DEFAULTS": "0"}, "TRAINFIX_DISABEL"),
        ("2.0rc1", {}, f"{MEAN} is unverified"),
        ("2.0rc1", {"TRAINFIX_DEFAULTS": "0.4.0"}, f"{MEAN} is unverified"),
    ],
)
def test_strict_mode_under_enable_stops_only_a_frameworks_import(
    image, toy, version, variables, cause
):
    toy.install_toylib(version)
    strict = {"TRAINFIX_STRICT": "1", **variables}
    assert image.run("python", "-m", "trainfix", "enable", **strict).returncode == 0
    other = image.run("python", "-c", "print('as pip')", **strict)
    assert (other.returncode, other.stdout) == (0, "as pip\n")
    swallowing = f"try: import toylib\nexcept Exception: pass\n{PRINT_MEAN}"
    job = image.run("python", "-c", swallowing, **strict)
    assert (job.returncode, job.stdout) == (1, "") and cause in job.stderr.splitlines()[-1]
    assert image.run("python", "-m", "trainfix", "enable", "--undo", **strict).returncode == 0
    assert not (image.site / "trainfix.pth").exists()


def test_status_says_whether_enable_is_on(image):
    def enabled():
        text = image.run("python", "-m", "trainfix", "status").stdout
        data = json.loads(image.run("python", "-m", "trainfix", "status", "--json").stdout)
        return text.partition("enable is ")[2].partition(":")[0], data["enabled"]

    assert enabled() == ("off", False)
    image.run("python", "-m", "trainfix", "enable")
    assert enabled() == ("on", True)
    assert " is on, with 1 patch " in image.run("python", "-c", PRINT_MEAN).stderr
    assert image.run("python", "-c", PRINT_MEAN, TRAINFIX_STRICT="1").stdout == PATCHED
    (image.site / "trainfix.pth").write_text("import sys; sys.path.insert(0, '/moved')\n")
    assert enabled() == ("in doubt", None)


def test_enable_leaves_nothing_when_it_cannot_write(image):
    (image.site / "trainfix.pth").mkdir()
    before = set(image.site.iterdir())
    assert_refused(image.run("python", "-m", "trainfix", "enable"), "cannot change")
    assert set(image.site.iterdir()) == before


def test_installing_the_package_changes_no_process_and_gives_the_command(tmp_path):
    image, source = Image(tmp_path / "image"), tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", *(path.name for path in ROOT.glob("LICENSE*"))):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--python", image.python, "install", "--no-deps", source]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(pip, env=env, check=True)

    loaded = ["-c", "import sys; print('trainfix' in sys.modules)"]
    assert image.run("python", *loaded, TRAINFIX_DEFAULTS="1").stdout == "False\n"
    assert image.run("trainfix", "run", "--", image.python, *loaded).stdout == "True\n"
    assert ZERO2 in image.run("trainfix", "status", "--all").stdout
    bad = image.run("trainfix", "status", TRAINFIX_STRICT="1", TRAINFIX_DISABEL="1")
    assert_refused(bad, "TRAINFIX_DISABEL")
