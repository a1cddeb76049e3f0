"""A private copy of the code that a run uses, so that edits to the checkout cannot disturb it."""

from __future__ import annotations

import contextlib
import io
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parents[2]
REPROS = "trainfix/repros"  # the judge and the supervisor: always those of this checkout


@contextlib.contextmanager
def snapshot(source: str = str(ROOT / "src")) -> Iterator[Path]:
    """A folder for PYTHONPATH, with these tools and the trainfix of a `src` folder or a commit."""
    with tempfile.TemporaryDirectory(prefix="trainfix-source-") as name:
        folder = Path(name)
        shutil.copytree(ROOT / "tools", folder / "tools")
        if Path(source, "trainfix").is_dir():
            shutil.copytree(Path(source, "trainfix"), folder / "trainfix")
        else:
            _export(source, folder)
        shutil.rmtree(folder / REPROS, ignore_errors=True)
        shutil.copytree(ROOT / "src" / REPROS, folder / REPROS)
        yield folder


def _export(commit: str, folder: Path) -> None:
    command = ["git", "-C", str(ROOT), "archive", "--end-of-options", f"{commit}:src", "trainfix"]
    done = subprocess.run(command, capture_output=True)
    if done.returncode:
        raise LookupError(f"{commit!r} is neither a folder that holds trainfix/ nor a commit")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
