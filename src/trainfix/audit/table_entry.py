"""Read `name = "1.2"` or `name = {git = ...}`, as Poetry, Pipenv, pixi and uv write them."""

from __future__ import annotations

from typing import Any, Mapping

from trainfix.audit import requirement
from trainfix.audit.pin import Pin

_LOCATIONS = ("git", "url", "path", "file", "hg", "svn", "bzr")


def parse(name: str, entry: str | Mapping[str, Any], where: str) -> Pin:
    table: Mapping[str, Any] = {"version": entry} if isinstance(entry, str) else entry
    location = next((table[key] for key in _LOCATIONS if key in table), None)
    if location is not None:
        revision = next((f"@{table[k]}" for k in ("tag", "rev", "ref") if k in table), "")
        pin = requirement.located(location + revision, where, name)
    else:
        version = table.get("version", "*").strip()
        exact = "==" if version[:1].isdigit() else ""
        pin = requirement.parse(name + ("" if version == "*" else exact + version), where)
    marker = table.get("markers") or table.get("marker") or ""
    return pin._replace(marker=marker, extras=(*pin.extras, *table.get("extras", ())))
