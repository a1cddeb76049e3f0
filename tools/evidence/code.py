"""The code that a patch's proof rests on, and a digest of it."""

from __future__ import annotations

import ast
import functools
import hashlib
from pathlib import Path
from typing import Iterator

from tools.stacks.declaration import ROOT
from trainfix.core.index import Index

SOURCE = ROOT / "src"
INDEX = Index(plugins=False)
# It only moves the ends of gates, and every run is held to today's gate in any case.
LEFT_OUT = "_library.py"


def files_of(patch_id: str) -> set[Path]:
    """The patch, those that it needs, its reproducer, and all that these import from trainfix."""
    modules = [INDEX.reproducer(one) for one in INDEX.with_needs([patch_id])]
    modules = [one.replace(".repros.", ".patches.", 1) for one in modules]
    modules.append(INDEX.reproducer(patch_id))
    found: set[Path] = set()
    seen: set[str] = set()
    while modules:
        module = modules.pop()
        path = None if module in seen else _file_of(module)
        seen.add(module)
        if path and path.name != LEFT_OUT:
            found.add(path)
            package = path.parent.relative_to(SOURCE).parts
            modules += _imports(path.read_bytes(), package)
            modules += [".".join(package)] if len(package) > 1 else []
    return found


def digest_of(patch_id: str) -> str:
    """Comments, docstrings and layout do not count."""
    parts = (
        f"{path.relative_to(SOURCE).as_posix()} {_meaning(path.read_bytes())}"
        for path in sorted(files_of(patch_id))
    )
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _file_of(module: str) -> Path | None:
    stem = SOURCE.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


@functools.cache
def _imports(source: bytes, package: tuple[str, ...]) -> list[str]:
    """Also those within functions. A name taken from a module may be a module itself."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join(filter(None, [*above, node.module]))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.partition(".")[0] == "trainfix"]


@functools.cache
def _meaning(source: bytes) -> str:
    return hashlib.sha256(" ".join(_words(ast.parse(source))).encode()).hexdigest()


def _words(node: object) -> Iterator[str]:
    """Like `ast.dump`, but the same on every Python: later ones add fields that are empty."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.keyword) and node.arg == "fingerprint":
        return  # a run supplies its digests, and depends on none of them
    if isinstance(node, ast.Constant):
        yield ascii(node.value)
    elif isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, value in ast.iter_fields(node):
            is_ordinary_import = name == "is_lazy" and not value  # a field since Python 3.15
            words = [] if is_ordinary_import else list(_words(value))
            yield from [f"{name}=", *words] if words else []
        yield ")"
    elif isinstance(node, list):
        for item in node:
            yield from ["None"] if item is None else _words(item)
    elif node is not None:
        yield str(node)
