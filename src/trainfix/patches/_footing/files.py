"""The note as a file in a checkpoint's folder, which the framework never reads."""

from __future__ import annotations

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from trainfix.core import footing
from trainfix.core.errors import TrainfixError, describe
from trainfix.core.report import APPLIED

NAME, RECORD = "trainfix_footing.json", "trainfix.json"


def write(folder: Any, note: dict[str, Any], *sealed: bytes) -> None:
    """sealed: some of the checkpoint, which shows if a run without trainfix has saved over it.

    Give it in each form that a resume may find it in.
    """
    # In place, as the frameworks write: a mounted bucket may have no rename.
    text = json.dumps({**note, "seal": " ".join(map(_digest, sealed))}, indent=2)
    Path(folder, NAME).write_text(f"{text}\n", encoding="utf-8")


def resume(folder: Any, sealed: bytes, *owners: object) -> Any:
    """Take up the folder's note, as `footing.resume` does, and return it."""
    path = Path(folder, NAME)
    try:
        if path.is_file():
            note = json.loads(path.read_bytes())
            footing.resume(note, *owners)  # which refuses what is no note
            note = note if _digest(sealed) in note.get("seal", "").split() else None
        else:
            note = from_record(Path(folder, RECORD))
    except (OSError, ValueError, RecursionError, AttributeError, TrainfixError) as error:
        raise TrainfixError(
            f"cannot read {path}: {describe(error)}. Restore it; or delete it, and set to 1 the "
            "variable of each patch that the run had on."
        ) from error
    footing.resume(note, *owners)
    return note


def from_record(path: Path) -> dict[str, Any] | None:
    """The note that a run's record amounts to."""
    from trainfix.recording import record

    with contextlib.suppress(OSError, TrainfixError):
        entries = record.read(path)["patches"]
        return footing.note_of({entry["id"]: entry["state"] == APPLIED for entry in entries})
    return None


def sample_of(path: Any) -> bytes:
    """For a seal: a little from the middle of a large file, or nothing if that is absent."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(file.seek(0, 2) // 2)
        return file.read(1 << 16)
    return b""


def _digest(sealed: bytes) -> str:
    return hashlib.sha256(sealed).hexdigest()[:16]
