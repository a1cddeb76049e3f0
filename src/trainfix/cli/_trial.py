"""Install the patches for real in a child process, which may crash, hang or print at will.

python -m trainfix.cli._trial FOLDER ID...    is that child
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Sequence

import trainfix
from trainfix.cli._patches import child_environment
from trainfix.cli._sweeper import swept
from trainfix.core.errors import describe
from trainfix.core.index import Index
from trainfix.core.report import FAILED, NOT_NEEDED, PROBLEMS, Entry
from trainfix.core.settings import REPORT, STRICT
from trainfix.repros.kit.supervisor import Supervisor, leave, tell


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
    # Strict mode would stop at the first problem, and a trial is no run to keep a record of.
    env = {**child_environment(), STRICT: "0", REPORT: ""}
    with swept(), Supervisor(env) as child:
        child.spawn([sys.executable, "-m", __name__, str(child.folder), *ids])
        entries = {event["id"]: Entry(**event) for event in child.events(seconds)}
        return entries, child.ending(overdue=f"ran past {seconds:g} s")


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


def _child(folder: str, *ids: str) -> None:
    trainfix.apply()
    index = Index()
    for patch_id in ids:
        entry = _import_targets(index, patch_id)
        tell(Path(folder), id=entry.id, state=entry.state, reason=entry.reason)
    leave()


if __name__ == "__main__":
    _child(*sys.argv[1:])
