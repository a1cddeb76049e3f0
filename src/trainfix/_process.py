"""Tell the `trainfix` command from a program that imports the library."""

from __future__ import annotations

import os
import sys


def is_the_command() -> bool:
    """Whether this interpreter was started as `trainfix` or as `python -m trainfix`."""
    program: str = (getattr(sys, "argv", None) or ["-m"])[0]  # Python 3.7 has no argv at start-up
    if program != "-m":  # what argv says until the module has been imported
        return os.path.basename(program) == "trainfix"
    words = iter(_interpreter_arguments())
    for word in words:
        if not word.startswith("-"):
            return os.path.basename(word) == "trainfix"
        option = word[1:].lstrip("bBdEiIOPqRsSuvx")  # those without a value may run together
        if option[:1] in ("c", "m", "W", "X"):
            value = option[1:] or next(words, "")
            if option[0] in "cm":
                return option[0] == "m" and value == "trainfix"
    return False


def _interpreter_arguments() -> list[str]:
    if sys.version_info >= (3, 10):
        return sys.orig_argv[1:]
    try:
        with open("/proc/self/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[1:]
    except OSError:
        return []
