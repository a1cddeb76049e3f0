"""A stack with single releases laid over it, and trainfix from this checkout."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import build
from .declaration import DEFAULT

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Environment:
    stack: str = DEFAULT
    pins: tuple = ()  # each name==version
    standin: str = ""  # a folder of tools/standins

    def __str__(self):
        return "+".join([self.stack, *self.pins])

    @classmethod
    def parse(cls, spelled):
        """Read STACK[+PIN...][+STANDIN]."""
        stack, *parts = spelled.split("+")
        pins = tuple(part for part in parts if "==" in part)
        return cls(stack, pins, next((part for part in parts if part not in pins), ""))

    @property
    def spelled(self):
        return "+".join(filter(None, [str(self), self.standin]))

    @property
    def python(self):
        return str(build.stack(self.stack) / "bin/python")

    def variables(self, **extra):
        """The process environment, with whatever it needs built."""
        path = [ROOT / "src", ROOT]  # first, since some releases ship a `tests` of their own
        path += [build.overlay(self.stack, pin) for pin in self.pins]
        path += [ROOT / "tools/standins" / self.standin] if self.standin else []
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TRAINFIX_")}
        return {
            **inherited,
            "PATH": os.pathsep.join([os.path.dirname(self.python), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONNOUSERSITE": "1",
            **extra,
        }

    def run(self, *arguments, timeout=600, cwd=None, **extra):
        """Run the stack's Python, capturing what it prints."""
        return subprocess.run(
            [self.python, *map(str, arguments)],
            env=self.variables(**extra),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
