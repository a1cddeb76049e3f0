"""Run a command, and patch every Python process that it starts.

Each of them calls trainfix.apply() before its script, so the TRAINFIX_* variables choose the
patches. The command takes this process's place: its signals and its exit code are its own.

example:
  trainfix run -- torchrun train.py
"""

from __future__ import annotations

import argparse
import os
import signal
from typing import NoReturn

from trainfix import startup
from trainfix.inputs import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- COMMAND..."
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )


def run(arguments: argparse.Namespace) -> NoReturn:
    command = command_of(arguments.command, "run")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):  # exec would keep them ignored
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, patching_environment())
    except OSError as error:
        raise cannot_run(command, error, "run") from error


def command_of(typed: list[str], verb: str) -> list[str]:
    command = typed[1:] if typed[:1] == ["--"] else typed
    if not command or not command[0]:
        raise InputError(f"{verb} needs a command, as in: trainfix {verb} -- python train.py")
    return command


def patching_environment() -> dict[str, str]:
    inherited = os.environ.get("PYTHONPATH")
    entries = inherited.split(os.pathsep) if inherited else []
    theirs = [entry for entry in entries if entry != startup.FOLDER]
    # Never only last: over MPI, DeepSpeed 0.15 leaves a quote on the last entry.
    path = [startup.FOLDER, *(theirs or [startup.FOLDER])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path)}


def cannot_run(command: list[str], error: OSError, verb: str) -> InputError:
    hint = f"; try: trainfix {verb} -- python {command[0]}" if command[0].endswith(".py") else ""
    return InputError(f"cannot run {command[0]}: {error.strerror}{hint}")
