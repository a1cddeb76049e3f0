"""The code that a patch's proof rests on, and a digest of what of it executes."""

from __future__ import annotations

import ast
import functools
import hashlib
import re
from pathlib import Path
from typing import Iterable

from tools.evidence import meaning
from tools.stacks.declaration import ROOT
from tools.stacks.native import STANDINS
from trainfix.core.index import Index

SOURCE = ROOT / "src"
INDEX = Index(plugins=False)
# What installs a patch, runs its reproducer and judges the runs.
MACHINERY = ("tools.evidence.inside.worker", "trainfix.core.session", "trainfix.core.bug")
# They hold numbers of releases, to which every run is held in any case, and the vocabulary of
# `audit` and `check`. The package's own file leads to the run's record, which no proof turns on.
LEFT_OUT = (
    *("_library.py", "core/defaults.py", "core/conditions.py", "core/conclusion_kinds.py"),
    "trainfix/__init__.py",
)
_REFERENCE = re.compile(r"trainfix\.patches\.[\w.]+(:|$)")  # how a row names what it supplies


def files_of(patch_id: str) -> set[Path]:
    """The patch, those that it needs, its reproducer, the machinery, and all that these import."""
    modules = [INDEX.reproducer(need) for need in INDEX.with_needs([patch_id])]
    modules = [module.replace(".repros.", ".patches.", 1) for module in modules]
    modules += [INDEX.reproducer(patch_id), *MACHINERY]
    found: set[Path] = set()
    seen: set[str] = set()
    while modules:
        module = modules.pop().partition(":")[0]
        path = None if module in seen else _file_of(module)
        seen.add(module)
        if path and not any(map(path.match, LEFT_OUT)):
            found.add(path)
            modules += [*imported_by(path), module_of(path.parent)]
    return found


def module_of(path: Path) -> str:
    root = SOURCE if path.is_relative_to(SOURCE) else ROOT
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path: Path) -> list[str]:
    return _imports(path.read_bytes(), tuple(module_of(path.parent).split(".")))


def digest_of(patch_id: str) -> str:
    return _digest(files_of(patch_id))


@functools.cache
def digest_of_standin(name: str) -> str:
    files = (STANDINS / name).rglob("*")
    return _digest(file for file in files if file.suffix in (".py", ".cpp", ".h"))


def _digest(files: Iterable[Path]) -> str:
    meanings = {path: meaning.of(path) for path in sorted(files)}
    used = frozenset().union(*(meaning.names for meaning in meanings.values()))
    parts = (
        f"{path.relative_to(ROOT).as_posix()} {meaning.text(used)}"
        for path, meaning in meanings.items()
    )
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _root_of(module: str) -> Path:
    return ROOT if module.partition(".")[0] == "tools" else SOURCE


def _file_of(module: str) -> Path | None:
    stem = _root_of(module).joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


@functools.cache
def _imports(source: bytes, package: tuple[str, ...]) -> list[str]:
    """Also those within functions. A name taken from a module may be a module itself."""
    names = []
    for node in ast.walk(meaning.executing(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join(filter(None, [*above, node.module]))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Constant) and _REFERENCE.match(str(node.value)):
            names.append(str(node.value).partition(":")[0])
    return [name for name in names if name.partition(".")[0] in ("trainfix", "tools")]
