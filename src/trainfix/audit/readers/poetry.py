"""Read `[tool.poetry]`, of Poetry 1 or 2."""

from __future__ import annotations

import re
from typing import Any, Iterator, Mapping

from trainfix.audit import table_entry
from trainfix.audit.pin import Item, in_group

_CLAUSE = re.compile(r"(?:(\^|~=?|[<>!=]=?=?)\s*)?v?([^\s,]+)")


def read(table: Mapping[str, Any], file: str) -> Iterator[Item]:
    yield from _dependencies(table.get("dependencies", {}), file)
    yield from in_group(_dependencies(table.get("dev-dependencies", {}), file), "dev")
    for name, group in table.get("group", {}).items():
        yield from in_group(_dependencies(group.get("dependencies", {}), file), name)


def _dependencies(table: Mapping[str, Any], file: str) -> Iterator[Item]:
    for name in (name for name in table if name != "python"):
        entries = table[name] if isinstance(table[name], list) else [table[name]]
        tables = [{"version": entry} if isinstance(entry, str) else entry for entry in entries]
        choices = [
            {**table, "version": _specifier(version)}
            for table in tables
            for version in re.split(r"\|\|?", table.get("version", "*"))
        ]
        for number, choice in enumerate(choices):
            pin = table_entry.parse(name, choice, file)
            yield pin._replace(group=f"choice {number}") if len(choices) > 1 else pin


def _specifier(constraint: str) -> str:
    clauses = [_clause(*found) for found in _CLAUSE.findall(constraint) if found[1] != "*"]
    return ",".join(clauses) or "*"


def _clause(operator: str, version: str) -> str:
    release = re.match(r"\d+(\.\d+)*", version)
    if operator not in ("^", "~") or release is None:
        return ("==" if operator in ("", "=") else operator) + version
    parts = [int(part) for part in release.group().split(".")]
    first_nonzero = next((at for at, part in enumerate(parts) if part), len(parts) - 1)
    raised = first_nonzero if operator == "^" else min(1, len(parts) - 1)
    limit = ".".join(map(str, [*parts[:raised], parts[raised] + 1]))
    return f">={version.rstrip('.*')},<{limit}"
