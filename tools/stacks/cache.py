"""The folder that holds built stacks. An entry is whole, or it is built again."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator

PROGRESS_SECONDS = 5


class BuildError(Exception):
    pass


def root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("STACKS_DIR") or caches / "trainfix-stacks").resolve()


def ensure(entry: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """Return the entry's folder, calling `build(folder)` unless it was built from `recipe`."""
    folder = root() / entry
    if not _is_built(folder, recipe):
        with alone(folder):
            if not _is_built(folder, recipe):  # another process may have done it meanwhile
                with _anew(entry):
                    build(folder)
                    stamp(folder, recipe)
    return folder


@contextlib.contextmanager
def building(entry: str) -> Iterator[Path]:
    with alone(root() / entry), _anew(entry):
        yield root() / entry


def stamp(folder: Path, recipe: str) -> None:
    (folder / ".recipe").write_text(recipe)


def call(*command: object, env: dict[str, str] | None = None, cwd: Path | None = None) -> None:
    """Run one build step, showing its latest line now and then. If it fails, raise with more."""
    words = [str(word) for word in command]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    started = time.monotonic()
    with subprocess.Popen(
        words,
        env={**inherited, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as step:
        while step.returncode is None:
            try:
                output = step.communicate(timeout=PROGRESS_SECONDS)[0]
            except subprocess.TimeoutExpired as so_far:
                lines = (so_far.output or b"").decode(errors="replace").strip().splitlines()
                latest = lines[-1].strip() if lines else Path(words[0]).name
                _say(f"  {time.monotonic() - started:4.0f} s  {latest[:90]}")
    if step.returncode:
        raise BuildError(f"`{' '.join(words)}` failed:\n{output.decode(errors='replace')[-6000:]}")


def _is_built(folder: Path, recipe: str) -> bool:
    return (folder / ".recipe").exists() and (folder / ".recipe").read_text() == recipe


@contextlib.contextmanager
def alone(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _anew(entry: str) -> Iterator[None]:
    _say(f"building {entry} ...")
    started = time.monotonic()
    shutil.rmtree(root() / entry, ignore_errors=True)
    yield
    _say(f"built {entry} in {time.monotonic() - started:.0f} s")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
