"""What all the commands share: help, refusals, colour, width and imports."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.cli.support import SAMPLES, ZERO2, ZERO2_ERROR, assert_refused, in_process, trainfix
from tests.real.support import INDEX, on
from tools.stacks.environment import Environment
from trainfix.cli.main import COMMANDS
from trainfix.core.settings import variable

NAMES = [command.__name__.rpartition(".")[2] for command in COMMANDS]
REPORTS = [
    ["status"],
    ["explain", ZERO2],
    ["audit", SAMPLES / "requirements.txt"],
    ["audit", SAMPLES / "conda-list.txt"],
    ["diagnose", SAMPLES / "crash.log"],
]


@pytest.mark.parametrize("command", [[], *([name] for name in NAMES)], ids=str)
def test_help_has_an_example_and_fits_a_narrow_terminal(command):
    done = trainfix(*command, "--help", COLUMNS="50")
    assert done.returncode == 0
    assert " ".join(["trainfix", *command]) in done.stdout.partition("example:")[2]
    assert max(map(len, done.stdout.splitlines())) <= 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["audti"], "audti"),
        (["audit", "--config"], "--config"),
        (["status", "--jsn"], "--jsn"),
        (["status", "--check", "--timeout", "0"], "--timeout"),
        (["explain", "deepspeed-zero2-none-grad"], f"did you mean '{ZERO2}'"),
        (["verify", "nonsense"], "nonsense"),
        (["diagnose", "no\x1b[2Jsuch\n.log"], "cannot read no?[2Jsuch .log"),
    ],
)
def test_bad_use_gets_one_line_and_exit_2(arguments, cause):
    assert_refused(trainfix(*arguments), cause)


@pytest.mark.parametrize("start", ["-m trainfix", "-Bmtrainfix", "-X utf8 -u -m trainfix"])
@pytest.mark.parametrize("stack", [on(Environment("tools")), on(Environment("torch-1.4"))])
def test_a_bad_variable_in_strict_mode_gets_one_line(stack, start):
    done = stack.run(*start.split(), "status", TRAINFIX_STRICT="1", TRAINFIX_DISABEL="1")
    assert_refused(done, "did you mean TRAINFIX_DISABLE")


def test_a_program_that_imports_trainfix_is_not_taken_for_the_command(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/__init__.py").write_text("import trainfix")
    done = Environment("tools").run(
        "-m", "job", "-m", "trainfix", cwd=tmp_path, TRAINFIX_STRICT="1", TRAINFIX_DISABEL="1"
    )
    assert "SettingsError" in done.stderr


def test_a_bad_variable_is_otherwise_one_warning():
    done = trainfix("explain", ZERO2, TRAINFIX_DISABEL="1")
    assert (done.returncode, done.stderr.count("TRAINFIX_DISABEL")) == (0, 1)


@pytest.mark.parametrize("arguments", REPORTS, ids=lambda arguments: arguments[0])
@pytest.mark.parametrize("stack", [on(Environment()), on(Environment("torch-1.4"))])
def test_reports_import_no_framework(stack, arguments):
    done = stack.run("-X", "importtime", "-m", "trainfix", *arguments, TRAINFIX_DEFAULTS="1")
    assert done.stdout and "Traceback" not in done.stderr, done.stderr[-2000:]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trainfix.cli.main" in imported
    assert imported.isdisjoint({"numpy", "trainfix.core.installer", *INDEX.libraries.values()})


@pytest.mark.parametrize("arguments", REPORTS, ids=lambda arguments: arguments[0])
def test_only_a_single_word_overflows_a_narrow_terminal(arguments):
    lines = trainfix(*arguments, COLUMNS="40").stdout.splitlines()
    assert lines and not [line for line in lines if len(line) > 40 and " " in line.strip()]


def on_a_terminal(*arguments, **extra):
    ours, theirs = pty.openpty()
    env = Environment("tools").variables(**{"TERM": "xterm", "NO_COLOR": "", **extra})
    with subprocess.Popen([sys.executable, "-m", "trainfix", *arguments], stdout=theirs, env=env):
        os.close(theirs)
        output = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            for piece in iter(lambda: terminal.read(4096), b""):
                output += piece
    assert ZERO2.encode() in output
    return output


def test_colour_is_only_for_a_terminal_without_no_color():
    assert b"\x1b[" in on_a_terminal("explain", ZERO2)
    assert b"\x1b" not in on_a_terminal("explain", ZERO2, NO_COLOR="1")
    assert "\x1b" not in trainfix("explain", ZERO2, TERM="xterm").stdout


def test_a_closed_pipe_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [sys.executable, "-m", "trainfix", "status"],
        stdout=writing,
        stderr=subprocess.PIPE,
        env=Environment("tools").variables(),
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_ascii_terminal_can_show_any_log():
    done = trainfix("diagnose", "-", stdin=f"█ {ZERO2_ERROR}".encode(), PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (1, "") and ZERO2_ERROR in done.stdout


@pytest.mark.parametrize("patch_id", INDEX.ids)
def test_explain_gives_the_whole_declaration(patch_id):
    patch = INDEX.load(patch_id)
    shown = "".join(in_process("explain", patch_id).stdout.split())
    facts = [patch.summary, patch.cause, patch.fix, str(patch.affects), variable(patch_id)]
    for fact in [*facts, *patch.symptoms, *patch.links, patch.limits or ""]:
        assert "".join(fact.split()) in shown
    data = json.loads(in_process("explain", patch_id, "--json").stdout)
    assert [data[key] for key in ("summary", "cause", "fix", "affects", "variable")] == facts
    assert (data["links"], data["applies"]) == (list(patch.links), False)
