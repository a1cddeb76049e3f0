"""How the result-changing patches of a resumed run differ from those of its checkpoint."""

from __future__ import annotations

from trainfix.core.report import APPLIED, NOT_NEEDED, PENDING
from trainfix.recording.record import Record

# A release without the bug gives what the patch gives, and a pending patch comes with its module.
_RIGHT = (APPLIED, PENDING, NOT_NEEDED)
_MOST_NAMED = 8


def difference(saved: Record, now: Record) -> str:
    """Empty if there is none."""
    sides = {
        "On then, and not now": _only_in(saved, now),
        "On now, and not then": _only_in(now, saved),
    }
    return " ".join(f"{side}: {_listed(ids)}." for side, ids in sides.items() if ids)


def _only_in(record: Record, other: Record) -> list[str]:
    """Those that triggered come first."""
    right = {patch["id"] for patch in other["patches"] if patch["state"] in _RIGHT}
    on = [
        patch
        for patch in record["patches"]
        if patch["state"] == APPLIED and patch["changes_results"]
    ]
    on.sort(key=lambda entry: (not entry.get("triggered"), entry["id"]))
    return [entry["id"] for entry in on if entry["id"] not in right]


def _listed(ids: list[str]) -> str:
    more = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return ", ".join(ids[:_MOST_NAMED]) + more
