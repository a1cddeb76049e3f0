"""The folder that holds built stacks. An entry is whole, or it is built again."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


class BuildError(Exception):
    pass


def root():
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("STACKS_DIR") or caches / "trainfix-stacks").resolve()


def is_built(entry, recipe):
    stamp = root() / entry / ".recipe"
    return stamp.exists() and stamp.read_text() == recipe


def ensure(entry, recipe, build):
    """Return the entry's folder, calling `build(folder)` unless it was built from `recipe`."""
    folder = root() / entry
    if is_built(entry, recipe):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_built(entry, recipe):
            print(f"building {entry} ...", file=sys.stderr, flush=True)
            started = time.monotonic()
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            (folder / ".recipe").write_text(recipe)
            print(f"built {entry} in {time.monotonic() - started:.0f} s", file=sys.stderr)
    return folder


def call(*command, env=None, cwd=None):
    """Run one build step quietly; if it fails, raise with the end of its output."""
    words = [str(word) for word in command]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        words,
        env={**inherited, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise BuildError(f"`{' '.join(words)}` failed:\n{done.stdout[-6000:]}")
