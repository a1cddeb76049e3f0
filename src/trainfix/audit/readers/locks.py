"""Read the lock files of uv, Poetry, PDM, pip, pixi and conda-lock."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from trainfix.audit import conda_spec
from trainfix.audit.parsers import as_list
from trainfix.audit.pin import Pin
from trainfix.audit.readers.listings import name_in

_CHECKOUTS = ("git", "vcs", "directory", "editable", "virtual")
CHECKOUT = "a checkout"  # the source of a locked package, whose dependencies are locked too


def read_toml(document: Mapping[str, Any], file: str) -> Iterator[Pin]:
    for row in as_list(document.get("package", document.get("packages", []))):
        version = "==" + row["version"].strip() if "version" in row else ""
        source = row.get("source", {})
        kinds = [kind for kind in _CHECKOUTS if kind in (*row, *source, source.get("type"))]
        marker = row.get("marker") or row.get("markers")
        forks = " or ".join(row.get("resolution-markers", ()))
        marker = marker if isinstance(marker, str) else forks
        yield Pin(name_in(row, file), version, file, marker, source=CHECKOUT if kinds else "")


def read_yaml(rows: object, file: str) -> Iterator[Pin]:
    for row in as_list(rows):
        if "name" not in row:
            yield conda_spec.read(row["conda"], file)
            continue
        location = row.get("pypi") or row.get("url") or row.get("path") or ""
        is_checkout = location.startswith(("git+", ".", "/")) and not location.endswith(".whl")
        version = f"=={row['version']}" if "version" in row else ""
        yield Pin(name_in(row, file), version, file, source=CHECKOUT if is_checkout else "")
