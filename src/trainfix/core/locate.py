"""Find installed packages, their modules and their versions, importing none of them."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Iterable, Iterator

_VERSION_LITERAL = re.compile(r"""^__version__\s*=\s*['"]([^'"]+)['"]\s*(#.*)?$""", re.MULTILINE)
_VERSION_HEADER = re.compile(r"^Version: *(\S+)", re.MULTILINE)


def versions(packages: Iterable[str]) -> dict[str, str | None]:
    return {package: version(package) for package in packages}


def version(package: str) -> str | None:
    """The version of the copy that `import package` gives: None if absent, "" if unknown.

    Metadata counts only if it belongs to that copy, since a checkout can shadow an install.
    """
    claimed = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    if isinstance(claimed, str):
        return str.__str__(claimed)
    found = spec(package)
    # A bare folder, such as the wandb/ that holds a project's runs, is no package.
    if found is None or not found.has_location or found.origin is None:
        return None
    return _version_in_source(found.origin) or _version_in_metadata(package, found.origin) or ""


def spec(module: str) -> ModuleSpec | None:
    imported: ModuleSpec | None = getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")
    if imported is not None:
        return imported
    parent, _, child = module.rpartition(".")
    if not parent:
        try:
            return importlib.util.find_spec(module)
        except (ImportError, ValueError):
            return None
    parent_spec = spec(parent)
    if parent_spec is None or parent_spec.submodule_search_locations is None:
        return None
    # By the last name alone: under its full name a bare folder would look its parent up.
    folders = list(parent_spec.submodule_search_locations)
    found = PathFinder.find_spec(child, folders)
    if found is not None and not found.has_location:
        found.submodule_search_locations = [os.path.join(folder, child) for folder in folders]
    return found


def source(module: str) -> str:
    """A module's source text, or "" if it has none."""
    found = spec(module)
    return _read(found.origin) if found and found.origin and found.origin.endswith(".py") else ""


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _is_package(origin: str) -> bool:
    return os.path.basename(origin).startswith("__init__.")


def _version_in_source(origin: str) -> str | None:
    beside = [os.path.join(os.path.dirname(origin), "version.py")] if _is_package(origin) else []
    for path in (origin, *beside):
        with contextlib.suppress(OSError):
            stat = os.stat(path)
            literal = _version_literal(path, stat.st_mtime_ns, stat.st_size)
            if literal:
                return literal
    return None


@functools.lru_cache(maxsize=64)  # every gate asks, and transformers hides its `__version__`
def _version_literal(path: str, *stamp: int) -> str | None:
    literals = _VERSION_LITERAL.findall(_read(path))
    return literals[-1][0] if literals else None  # tensorboardX 2.5 says "dev" first


def _version_in_metadata(package: str, origin: str) -> str | None:
    site = os.path.dirname(os.path.dirname(origin) if _is_package(origin) else origin)
    records = list(_records(package, site)) or [
        record
        for folder in sys.path
        for record in _records(package, folder)
        if _is_editable_install_of(record, origin)
    ]
    found = set()
    for record in records:
        texts = (_read(os.path.join(record, name)) for name in ("METADATA", "PKG-INFO"))
        found.update(_VERSION_HEADER.findall("".join(texts) or _read(record))[:1])
    return found.pop() if len(found) == 1 else None  # leftovers of two installs prove nothing


def _records(package: str, folder: str) -> Iterator[str]:
    own = re.compile(rf"{re.escape(package)}(-.+)?\.(dist|egg)-info|EGG-INFO", re.IGNORECASE)
    try:
        names = os.listdir(folder or ".")
    except OSError:
        names = []
    return (os.path.join(folder, name) for name in names if own.fullmatch(name))


def _is_editable_install_of(record: str, origin: str) -> bool:
    from urllib.parse import unquote

    url = re.search(r'"url":\s*"file://([^"]+)"', _read(os.path.join(record, "direct_url.json")))
    if url is None:
        return False
    checkout = os.path.join(os.path.realpath(unquote(url.group(1))), "")
    return os.path.realpath(origin).startswith(checkout)
