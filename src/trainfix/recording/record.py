"""The stored form of a run's report."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any, Dict

from trainfix import _process
from trainfix._files import write_whole
from trainfix.core.errors import TrainfixError
from trainfix.core.report import Report

FORMAT = 1  # raised only when a key is removed, or changes its meaning
MOST_BYTES = 10_000_000  # a hundred times a real one
_KINDS = {"id": str, "state": str, "changes_results": bool}

Record = Dict[str, Any]


def record_of(report: Report) -> Record:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"format": FORMAT, "time": now, "rank": _process.rank(), **report.to_dict()}


def write(path: Path, record: Record) -> None:
    write_whole(path, json.dumps(record, indent=2) + "\n")


def read(path: Path) -> Record:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise TrainfixError(f"it is larger than {MOST_BYTES:,} bytes")
    try:
        record = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise TrainfixError(f"it is not JSON ({error})") from error
    if not isinstance(record, dict) or "format" not in record:
        raise TrainfixError("it is not a trainfix record")
    if record["format"] != FORMAT:
        raise TrainfixError(f"it has format {record['format']!r}, and this trainfix reads {FORMAT}")
    patches = record.get("patches")
    if not isinstance(patches, list) or not all(map(_is_entry, patches)):
        raise TrainfixError("its list of patches is damaged")
    return record


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and all(type(entry.get(key)) is _KINDS[key] for key in _KINDS)
