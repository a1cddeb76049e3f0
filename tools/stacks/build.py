"""Build a stack, and single releases to lay over one."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from tools.stacks import cache, native
from tools.stacks.declaration import EVIDENCE, Lock, declared, locked, read_toml, split_pin


@dataclass(frozen=True)
class Builder:
    """A row of `evidence/<library>/build.toml`, for source releases that build to pure Python."""

    releases: list[str]  # patterns, such as "0.3.*"
    stack: str
    standin: str = ""
    variables: dict[str, str] = field(default_factory=dict)


def stack(name: str) -> Path:
    """The folder of the named stack, built from its lock if need be."""
    lock = locked(name)
    return cache.ensure(name, repr(lock), lambda folder: _build(name, folder, lock))


def relock(name: str) -> None:
    """Resolve the declaration anew, and write down all that this installs."""
    digest = declared(name).digest
    with cache.building(name) as folder:
        _build(name, folder, None)
        lock = Lock(digest, *installed(folder))
        lock.write(name)
        cache.stamp(folder, repr(lock))


def installed(folder: Path) -> tuple[list[str], list[str]]:
    """A built stack's packages, as its lock spells them."""
    conda = sorted("=".join(path.stem.rsplit("-", 2)) for path in folder.glob("conda-meta/*.json"))
    listing = [str(folder / "bin/python"), "-I", "-m", "pip", "list", "--format=json"]
    rows = json.loads(subprocess.run(listing, capture_output=True, check=True).stdout)
    # Without its local label, a pin of torch fits a CPU build and PyPI's alike.
    return conda, sorted(f"{row['name']}=={row['version'].partition('+')[0]}" for row in rows)


def _build(name: str, folder: Path, lock: Lock | None) -> None:
    declaration = declared(name)
    if not declaration.conda:
        cache.call(sys.executable, "-m", "venv", folder)
    elif shutil.which("micromamba"):
        options = ["--yes", "--override-channels", "--channel", "conda-forge", "--prefix", folder]
        with cache.alone(cache.root() / "micromamba"):  # two at once corrupt its package cache
            cache.call("micromamba", "create", *options, *(lock or declaration).conda)
    else:
        raise cache.BuildError(f"the stack {name} needs micromamba on PATH")
    constraints = folder / "constraints.txt"
    constraints.write_text("\n".join(lock.pip if lock else ()))
    for requirements in declaration.pip:
        cache.call(folder / "bin/python", "-m", "pip", "install", "-c", constraints, *requirements)


def overlay(stack_name: str, pin: str) -> Path:
    """A folder holding the release `pin` (name==version) alone, to put on PYTHONPATH."""
    package, version = split_pin(pin)
    builder = _builder(package, version)
    if builder:  # every stack shares it
        entry = f"overlays/{package}-{version}"
        return cache.ensure(entry, pin, lambda folder: _build_from_source(builder, pin, folder))
    entry, under = f"overlays/{stack_name}/{package}-{version}", stack(stack_name)
    if package in native.BUILDERS:
        recipe = f"{pin} on {locked(stack_name)!r}"
        return cache.ensure(entry, recipe, lambda folder: native.install(pin, under, folder))
    return cache.ensure(entry, pin, lambda folder: _install_alone(under, folder, pin))


def _builder(package: str, version: str) -> Builder | None:
    for path in EVIDENCE.glob("*/build.toml"):
        if split_pin(path.parent.name)[0] == package:
            rows = read_toml(path, lambda builders: [Builder(**row) for row in builders])
            fitting = (row for row in rows for release in row.releases if fnmatch(version, release))
            return next(fitting, None)
    return None


def _build_from_source(builder: Builder, pin: str, folder: Path) -> None:
    env = {"PYTHONPATH": str(native.STANDINS / builder.standin)} if builder.standin else {}
    env.update(builder.variables)
    _install_alone(stack(builder.stack), folder, "--no-build-isolation", pin, env=env)


def _install_alone(
    under: Path, folder: Path, *arguments: str, env: dict[str, str] | None = None
) -> None:
    # Only what is imported gets compiled: a small part of transformers, say.
    install = ["-m", "pip", "install", "--no-deps", "--no-compile", "--target"]
    cache.call(under / "bin/python", *install, folder, *arguments, env=env)
