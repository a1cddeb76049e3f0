"""What a stack asks for (`<name>.toml`), and what that resolved to (`<name>.lock`)."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, TypeVar

import tomllib

ROOT = Path(__file__).resolve().parents[2]
EVIDENCE = ROOT / "evidence"
DECLARED = EVIDENCE / "stacks"
DEFAULT = "default"
_Record = TypeVar("_Record")


class DataError(LookupError):
    """A file of `evidence/`, or a name that should be in one, is wrong."""


@dataclass(frozen=True)
class Stack:
    # conda-forge packages. With none, the stack is a venv of the Python that builds it.
    conda: list[str] = field(default_factory=list)
    # Each list is one `pip install`, in order.
    pip: list[list[str]] = field(default_factory=list)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.conda, self.pip]).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Lock:
    declaration: str  # the stack's digest
    conda: list[str]  # each name=version=build
    pip: list[str]  # each name==version: all that Python sees, whoever installed it

    def write(self, name: str) -> None:
        fields = (f"{key} = {json.dumps(value, indent=0)}\n" for key, value in vars(self).items())
        head = f"# Written by `python dev.py lock {name}`.\n"
        (DECLARED / f"{name}.lock").write_text(head + "".join(fields))
        locked.cache_clear()


def read_toml(path: Path, record: Callable[..., _Record]) -> _Record:
    """The record's fields are the keys that the file may have."""
    try:
        fields: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return record(**fields)
    except (OSError, TypeError, ValueError) as error:
        raise DataError(f"{path.relative_to(ROOT)}: {error}") from error


def names() -> list[str]:
    return sorted(path.stem for path in DECLARED.glob("*.toml"))


def declared(name: str) -> Stack:
    if name not in names():
        raise DataError(f"no stack is named {name!r}; there are: {', '.join(names())}")
    return read_toml(DECLARED / f"{name}.toml", Stack)


@functools.cache
def locked(name: str) -> Lock:
    digest, path = declared(name).digest, DECLARED / f"{name}.lock"
    lock = read_toml(path, Lock) if path.exists() else None
    if lock is None or lock.declaration != digest:
        raise DataError(f"{name} has no lock for what it declares: run `python dev.py lock {name}`")
    return lock


def split_pin(pin: str) -> tuple[str, str]:
    """The distribution's name, in its one normal spelling, and the version."""
    name, _, version = pin.partition("==")
    return re.sub(r"[-_.]+", "-", name).lower(), version
