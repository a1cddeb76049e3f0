"""Install the patches for real in a child process, which may crash, hang or print at will.

python -m trainfix.cli._trial RESULTS ID...    is that child
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Sequence

import trainfix
from trainfix.cli._patches import child_environment
from trainfix.cli._sweeper import swept
from trainfix.core.errors import describe
from trainfix.core.index import Index
from trainfix.core.report import FAILED, NOT_NEEDED, PROBLEMS, Entry
from trainfix.core.settings import STRICT
from trainfix.repros.kit.processes import MARK


def install(index: Index, ids: Sequence[str], seconds: float) -> dict[str, Entry]:
    """Each patch's entry once its modules are imported."""
    entries: dict[str, Entry] = {}
    while len(entries) < len(ids):
        left = [patch_id for patch_id in ids if patch_id not in entries]
        reached, ending = _run_child(left, seconds)
        entries.update(reached)
        # A death is charged to the library being imported, and the others get a new child.
        unreached = [patch_id for patch_id in left if patch_id not in reached]
        for patch_id in unreached:
            if index.libraries[patch_id] == index.libraries[unreached[0]]:
                entries[patch_id] = Entry(patch_id, FAILED, f"the process installing it {ending}")
    return entries


def _run_child(ids: Sequence[str], seconds: float) -> tuple[dict[str, Entry], str]:
    with swept(), tempfile.TemporaryDirectory(prefix="trainfix-") as folder:
        results, log = Path(folder, "results"), Path(folder, "log")
        results.touch()
        with log.open("wb") as output, subprocess.Popen(
            [sys.executable, "-m", __name__, str(results), *ids],
            # Strict mode would stop at the first problem.
            env={**child_environment(), STRICT: "0", MARK: os.path.basename(folder)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as child:
            try:
                code = child.wait(seconds)
                ending = f"ended with signal {-code}" if code < 0 else f"exited with code {code}"
            except subprocess.TimeoutExpired:
                ending = f"ran past {seconds:g} s"
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        last_words = log.read_text(errors="replace").strip().splitlines()[-1:]
        entries = [Entry(*json.loads(line)) for line in results.read_text().split("\n")[:-1]]
    return {entry.id: entry for entry in entries}, ": ".join([ending, *last_words])


def _import_targets(index: Index, patch_id: str) -> Entry:
    patch = index.load(patch_id)
    hooks = [hook for hook in patch.hooks if hook.fits_versions()]
    required = [patch.library, *(hook.module for hook in hooks if not hook.optional)]
    for module in dict.fromkeys([*required, *(hook.module for hook in hooks)]):
        try:
            importlib.import_module(module)
        except Exception as error:
            absent = module != patch.library and _absent_package(error)
            if absent and module in required:  # no job can use that module, or meet its bug
                return Entry(patch_id, NOT_NEEDED, f"{module} needs {absent}, which is absent")
            if module in required:
                return Entry(patch_id, FAILED, f"import {module} raised {describe(error)}")
        entry = trainfix.status()[patch_id]
        if entry.state in (NOT_NEEDED, *PROBLEMS):
            break
    return entry


def _absent_package(error: BaseException | None) -> str | None:
    """The package for want of which an import failed. Frameworks often reword that error."""
    while isinstance(error, ImportError):
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            return error.name
        error = error.__context__
    return None


def _child(results: str, *ids: str) -> None:
    trainfix.apply()
    index = Index()
    for patch_id in ids:
        entry = _import_targets(index, patch_id)
        with open(results, "a") as file:
            print(json.dumps([entry.id, entry.state, entry.reason]), file=file)
    os._exit(0)  # a framework's exit handlers are slow, and some hang


if __name__ == "__main__":
    _child(*sys.argv[1:])
