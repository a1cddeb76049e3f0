"""What several commands need to know about the patches and this installation."""

from __future__ import annotations

import os
import sys
from typing import Iterable

from trainfix.cli._terminal import RED, YELLOW, show, tell
from trainfix.core.bug import Fault
from trainfix.core.declaration import SILENT, Patch
from trainfix.core.errors import describe
from trainfix.core.faults import known_faults
from trainfix.core.index import Index
from trainfix.core.judgement import as_reported, judge
from trainfix.core.report import FAILED, NOT_NEEDED, NOT_TESTED, PENDING, Entry
from trainfix.core.settings import Settings, variable
from trainfix.patches._changes import Table

_APPLIES = {PENDING: True, NOT_NEEDED: False}
_ANSWERS = {True: "yes", False: "no", None: "cannot tell"}


def declarations(index: Index) -> list[Patch]:
    """Every patch that loads. A broken one, perhaps a team's own, must not hide the others."""
    patches = []
    for patch_id in index.ids:
        try:
            patches.append(index.load(patch_id))
        except Exception as error:
            tell(f"trainfix: cannot load {patch_id}: {describe(error)}")
    return patches


def findings_among(patches: Iterable[Patch]) -> list[Patch | Fault]:
    """What `audit` and `status` report as a bug of the versions that it affects."""
    found = (patch for patch in patches if not isinstance(patch, Table) or patch.is_finding)
    return [*found, *known_faults()]


def placed_here(index: Index, patch_id: str) -> Entry:
    """How the installed versions stand to a patch, whether it is selected or not."""
    forced = patch_id in Settings(os.environ, index.ids).forced
    try:
        return as_reported(judge(index.load(patch_id), forced, can_probe=False))
    except Exception as error:
        return Entry(patch_id, FAILED, f"cannot load: {describe(error)}")


def applies(entry: Entry) -> bool | None:
    return _APPLIES.get(entry.state)


def show_applies(entry: Entry) -> None:
    answer = "not tested" if entry.state == NOT_TESTED else _ANSWERS[applies(entry)]
    show(f"applies here: {answer} ({entry.reason})", indent=2)


def show_heading(patch: Patch, style: str = "") -> None:
    style = style or (RED if SILENT in patch.symptoms else YELLOW)
    show(f"{patch.id} ({', '.join(patch.symptoms)})", style=style)
    show(patch.summary, indent=2, hang=0)


def show_opt_in(patch: Patch) -> None:
    if not patch.default:
        show(f"opt-in: set {variable(patch.id)}=1", indent=2)


def outline(patch: Patch) -> dict[str, object]:
    """The JSON keys that every command gives a patch."""
    return {
        "id": patch.id,
        "summary": patch.summary,
        "symptoms": list(patch.symptoms),
        "affects": str(patch.affects),
        "default": patch.default,
        "variable": variable(patch.id),
    }


def child_environment() -> dict[str, str]:
    """For a child that runs in another folder, and must import what this process would."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
