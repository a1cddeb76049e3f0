"""Read a pixi.toml, or `[tool.pixi]`."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from trainfix.audit import conda_spec, table_entry
from trainfix.audit.pin import Item, in_group

_CONDA_TABLES = ("dependencies", "run-dependencies", "host-dependencies", "build-dependencies")


def is_manifest(document: Mapping[str, Any]) -> bool:
    return not {*_CONDA_TABLES, "pypi-dependencies", "workspace", "feature", "target"}.isdisjoint(
        document
    )


def read(table: Mapping[str, Any], file: str) -> Iterator[Item]:
    for kind in _CONDA_TABLES:
        for name, entry in table.get(kind, {}).items():
            if isinstance(entry, str):
                yield conda_spec.read(f"{name} {entry}", file)
            elif {"git", "path", "url"} & set(entry):
                yield table_entry.parse(name, entry, file)
            else:
                yield conda_spec.read(f"{name} {entry.get('version', '*')}", file)
    overrides = table.get("pypi-options", {}).get("dependency-overrides", {})
    for name, entry in table.get("pypi-dependencies", {}).items():
        yield table_entry.parse(name, overrides.get(name, entry), file)
    for name, entry in overrides.items():
        yield table_entry.parse(name, entry, file)._replace(constraint=True)
    for kind in ("feature", "target"):
        for name, inner in table.get(kind, {}).items():
            yield from in_group(read(inner, file), f"{kind}.{name}.")
    if "package" in table:
        yield from read(table["package"], file)
