"""Find a release's tests: in a checkout, in its source release, or in its conda package."""

from __future__ import annotations

import json
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from tools.stacks import cache
from tools.stacks.declaration import locked
from tools.upstream_tests.libraries import Library, SuiteError

VERSION = re.compile(r'(?:^|version=")(\d+\.\d+\.\d+)', re.MULTILINE)


def tests_folder(library: Library, checkout: Path | None) -> Path:
    if checkout:
        return _in_checkout(library, checkout)
    if not library.ships_in:
        raise SuiteError(f"no package of {library.name} holds these tests: pass --checkout")
    unpack = {"sdist": _unpack_sdist, "conda": _unpack_conda}[library.ships_in]

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            found = unpack(library, Path(scratch)) / library.folder
            if not (found / library.landmark).exists():
                raise SuiteError(f"this {library.ships_in} package lacks them: pass --checkout")
            shutil.copytree(found, folder)

    return cache.ensure(f"tests/{library.name}-{library.release}", library.folder, build)


def _in_checkout(library: Library, checkout: Path) -> Path:
    for root in (checkout, checkout / os.path.relpath(".", library.folder)):
        if (root / library.folder / library.landmark).exists():
            stamp = root / library.version_file
            said = VERSION.search(stamp.read_text()) if stamp.exists() else None
            if said and said[1] != library.release:
                raise SuiteError(f"{stamp} says {said[1]}, not {library.release}")
            return root / library.folder
    raise SuiteError(f"{checkout} is neither a checkout of {library.name} nor its tests folder")


def _unpack_sdist(library: Library, scratch: Path) -> Path:
    options = ["--no-deps", "--no-build-isolation", "--no-binary", library.name, "--dest", scratch]
    pin = f"{library.name}=={library.release}"
    cache.call(library.environment().python, "-m", "pip", "download", *options, pin)
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        archive.extractall(scratch / "source", filter="data")
    return next((scratch / "source").iterdir())


def _unpack_conda(library: Library, scratch: Path) -> Path:
    """conda-forge keeps the tests in a package's metadata, which an install leaves in the cache."""
    wanted = re.compile(rf"(py)?{library.name}={re.escape(library.release)}=")
    builds = [*filter(wanted.match, locked(library.environment().stack).conda)]
    if not builds:
        raise SuiteError(f"this {library.name} does not come from conda-forge: pass --checkout")
    options = ["--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"]
    with cache.alone(cache.root() / "micromamba"):
        cache.call("micromamba", "create", *options, "--prefix", scratch / "alone", *builds)
    record = json.loads(next(scratch.glob("alone/conda-meta/*.json")).read_text())
    return Path(record["extracted_package_dir"], "info/test")
