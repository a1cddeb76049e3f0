"""What a file in `declared/` may say."""

from dataclasses import dataclass, field
from pathlib import Path

import tomllib

DECLARED = Path(__file__).parents[2] / "evidence/stacks"
DEFAULT = "default"


@dataclass(frozen=True)
class Stack:
    name: str
    # conda-forge packages. With none, the stack is a venv of the Python that builds it.
    conda: list = field(default_factory=list)
    # Each list is one `pip install`, in order.
    pip: list = field(default_factory=list)
    # Horovod or BytePS releases, compiled by `native.py`.
    native: list = field(default_factory=list)


def read_toml(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def names():
    return sorted(path.stem for path in DECLARED.glob("*.toml"))


def declared(name):
    if name not in names():
        raise LookupError(f"no stack is named {name!r}; there are: {', '.join(names())}")
    return Stack(name, **read_toml(DECLARED / f"{name}.toml"))
