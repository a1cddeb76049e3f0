"""What `<library>.toml`, beside this file, says of that library's tests."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path

from tools.evidence.releases import releases_of
from tools.stacks.declaration import read_toml
from tools.stacks.environment import Environment
from trainfix.core.gate import release_of

HERE = Path(__file__).parent
# DeepSpeed's suite breaks on pytest 8.4.
PYTEST = ("pytest==8.3.5", "pluggy==1.5.0", "iniconfig==2.0.0", "pytest-timeout==2.3.1")


class SuiteError(Exception):
    """The comparison could not be made."""


@dataclass(frozen=True)
class Library:
    name: str
    release: str  # that runs unless another is named
    landmark: str  # a file by which its tests folder is known
    files: list[str]  # that run unless others are named, each the end of a path
    since: str = "0"
    ships_in: str = ""  # "sdist" or "conda"; else the tests come only from a checkout
    folder: str = "tests"  # in a checkout
    version_file: str = "setup.py"  # likewise
    is_package: bool = False  # its tests import each other as parts of `tests`
    pins: list[str] = field(default_factory=list)  # what the tests import
    plugins: list[str] = field(default_factory=list)
    variants: int = 0  # of each test; 0 for all
    # Each by a part of a test's id, with the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # why it may fail only with trainfix

    def environment(self) -> Environment:
        return releases_of(self.name).environment(self.release, *PYTEST, *self.pins)


def names() -> list[str]:
    return sorted(path.stem for path in HERE.glob("*.toml"))


def load(name: str, release: str | None = None) -> Library:
    library = read_toml(HERE / f"{name}.toml", functools.partial(Library, name))
    library = dataclasses.replace(library, release=release or library.release)
    library.environment()  # refuses what is no release number
    if release_of(library.release) < release_of(library.since):
        raise SuiteError(f"the tests of {name} run from {library.since} on")
    return library
