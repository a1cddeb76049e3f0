"""A stack with single releases laid over it, and trainfix from this checkout."""

from __future__ import annotations

import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.stacks import build, gpus
from tools.stacks.declaration import DEFAULT, ROOT, DataError, locked, split_pin
from tools.stacks.gpus import GPUS
from tools.stacks.native import STANDINS

__all__ = ["GPUS", "ROOT", "Environment"]


@dataclass(frozen=True)
class Environment:
    stack: str = DEFAULT
    pins: tuple[str, ...] = ()  # each name==version
    standin: str = ""  # a folder of tools/standins

    def __post_init__(self) -> None:
        if not (STANDINS / self.standin).is_dir():
            raise DataError(
                f"{self.standin!r} is neither a stand-in nor a pin such as torch==2.6.0"
            )

    def __str__(self) -> str:
        return "+".join(filter(None, [self.stack, *self.pins, self.standin]))

    @classmethod
    def parse(cls, spelled: str) -> Environment:
        """Read STACK[+PIN...][+STANDIN]."""
        stack, *parts = spelled.split("+")
        return cls(stack).adding(*parts)

    def adding(self, *parts: str) -> Environment:
        """With more pins, or another stand-in. A pin of what the stack has already is left out."""
        pins = {split_pin(pin)[0]: pin for pin in (*self.pins, *parts) if "==" in pin}
        bare = Environment(self.stack)
        needed = (pins[pin] for pin in sorted(pins) if bare.version(pin) != split_pin(pins[pin])[1])
        standins = [self.standin, *(part for part in parts if "==" not in part)]
        return Environment(self.stack, tuple(needed), standins[-1])

    def on_gpus(self) -> Environment | None:
        """The same with simulated GPUs, if its torch can take them."""
        is_from_pypi = any(split_pin(pin)[0] == "torch" for pin in self.pins)  # so a CUDA build
        fits = not is_from_pypi and gpus.fits(self.stack, self.version("torch") or "0")
        return self.adding(GPUS) if fits else None

    def version(self, distribution: str) -> str | None:
        """Known from the lock, so nothing is built."""
        return {**_held(self.stack), **dict(map(split_pin, self.pins))}.get(
            split_pin(distribution)[0]
        )

    @property
    def python(self) -> str:
        return str(build.stack(self.stack) / "bin/python")

    def variables(self, **extra: str) -> dict[str, str]:
        """The process environment, with whatever it needs built."""
        path = [ROOT / "src", ROOT]  # first, since some releases ship a `tests` of their own
        path += [build.overlay(self.stack, pin) for pin in self.pins]
        path += [STANDINS / self.standin] if self.standin else []
        path += [gpus.library(self.stack)] if self.standin == GPUS else []
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TRAINFIX_")}
        if self.pins:  # they are compiled as they are first imported
            inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        return {
            **inherited,
            "PATH": os.pathsep.join([os.path.dirname(self.python), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONNOUSERSITE": "1",
            **extra,
        }

    def run(
        self, *arguments: object, timeout: float = 600, cwd: Path | None = None, **extra: str
    ) -> subprocess.CompletedProcess[str]:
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


@functools.cache
def _held(stack: str) -> dict[str, str]:
    """conda-forge numbers its builds of a release as post-releases."""
    return dict(split_pin(pin.partition(".post")[0]) for pin in locked(stack).pip)
