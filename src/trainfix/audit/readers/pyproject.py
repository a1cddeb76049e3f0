"""Read every table of a pyproject.toml that holds dependencies."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping

from trainfix.audit import table_entry
from trainfix.audit.parsers import as_list
from trainfix.audit.pin import Gap, Include, Item, Pin, in_group, package_key
from trainfix.audit.readers import hatch, pixi, poetry, requirements_txt

_TOOLS = {"hatch", "pdm", "pixi", "poetry", "rye", "setuptools", "uv", "flit"}
_DEPENDENCY_KEYS = {"dependencies", "dev-dependencies", "optional-dependencies"}
_MEMBER = "a member of the workspace: audit uv.lock"


def read(document: Mapping[str, Any], file: str) -> Iterator[Item]:
    project, tool = document.get("project", {}), document.get("tool", {})
    if not ({"project", "dependency-groups", "build-system"} & set(document) or _TOOLS & set(tool)):
        raise KeyError("project")
    overrides = list(_overrides(tool, file))
    replaced = {pin.package for pin in overrides if not pin.marker}
    sources = {package_key(k): v for k, v in _at(tool, "uv", "sources").items()}
    for item in _declared(document, file):
        if not isinstance(item, Pin):
            yield item
        elif item.package != package_key(project.get("name", "")) or item.specifier:
            # The project itself is left out: all of its extras are read anyway.
            pin = item._replace(specifier="") if item.package in replaced else item
            yield from _from_sources(pin, sources.get(pin.package, {}))
    yield from overrides


def _declared(document: Mapping[str, Any], file: str) -> Iterator[Item]:
    project, tool = document.get("project", {}), document.get("tool", {})
    flit = _at(tool, "flit", "metadata")
    yield from _lines([*as_list(project.get("dependencies", [])), *flit.get("requires", [])], file)
    for groups in (
        project.get("optional-dependencies", {}),
        document.get("dependency-groups", {}),
        _at(tool, "pdm", "dev-dependencies"),
        flit.get("requires-extra", {}),
        {name: _at(tool, name).get("dev-dependencies", []) for name in ("uv", "rye")},
    ):
        for name, lines in groups.items():
            yield from in_group(_lines(lines, file), name)
    yield from _constraints(_at(tool, "uv").get("constraint-dependencies", []), file)
    yield from poetry.read(_at(tool, "poetry"), file)
    yield from hatch.read(_at(tool, "hatch"), file)
    yield from pixi.read(_at(tool, "pixi"), file)
    yield from _dynamic(document, file)
    for name in sorted(set(tool) - _TOOLS):
        if isinstance(tool[name], dict) and _DEPENDENCY_KEYS & set(tool[name]):
            yield Gap(f"tool.{name}", file, "audit does not read this tool's dependencies")
    for key in sorted(set(project) - {"dependencies", "optional-dependencies"}):
        if "dependencies" in key:
            yield Gap(f"project.{key}", file, "[project] has no such key, so it is not read")
    for member in _at(tool, "uv", "workspace").get("members", []):
        yield Gap(member, file, _MEMBER)


def _dynamic(document: Mapping[str, Any], file: str) -> Iterator[Item]:
    tool = document.get("tool", {})
    setuptools = _at(tool, "setuptools", "dynamic")
    hook = _at(tool, "hatch", "metadata", "hooks", "requirements_txt")
    main = _at(setuptools, "dependencies").get("file") or hook.get("files") or hook.get("filename")
    extras = {
        name: extra["file"] for name, extra in _at(setuptools, "optional-dependencies").items()
    }
    extras.update(hook.get("optional-dependencies", {}))
    for group, paths in {"": main or [], **extras}.items():
        for path in [paths] if isinstance(paths, str) else paths:
            yield Include(path, False, file, group)
    found = {"dependencies": main, "optional-dependencies": extras}
    left = _at(document, "project").get("dynamic", []) if "project" in document else []
    if "project" not in document and "build-system" in document and "flit" not in tool:
        left = ["dependencies"]
    for key in left:
        if key in found and not found[key] and "poetry" not in tool:
            yield Gap(key, file, "they are dynamic: audit setup.py or the file that holds them")


def _overrides(tool: Mapping[str, Any], file: str) -> Iterator[Pin]:
    yield from _constraints(_at(tool, "uv").get("override-dependencies", []), file)
    for name, version in _at(tool, "pdm", "resolution", "overrides").items():
        entry = {"url" if "://" in version else "version": version}
        yield table_entry.parse(name, entry, file)._replace(constraint=True)


def _from_sources(pin: Pin, sources: Any) -> Iterator[Item]:
    """uv takes a package from where `tool.uv.sources` says, whatever its version there."""
    for source in sources if isinstance(sources, list) else [sources]:
        if source.get("workspace"):
            yield Gap(pin.name, pin.where, _MEMBER)
        placed = table_entry.parse(pin.name, source, pin.where)
        if placed.source or placed.specifier:
            yield placed._replace(extras=pin.extras, group=pin.group, constraint=pin.constraint)
        if not (placed.source or placed.specifier) or placed.marker:
            yield pin


def _lines(lines: object, file: str) -> Iterator[Item]:
    for line in as_list(lines):
        if not (isinstance(line, dict) and "include-group" in line):  # that group is read too
            yield from requirements_txt.read_line(line, file)


def _constraints(lines: Iterable[str], file: str) -> Iterator[Pin]:
    return (line._replace(constraint=True) for line in _lines(lines, file) if isinstance(line, Pin))


def _at(table: Mapping[str, Any], *keys: str) -> Mapping[str, Any]:
    for key in keys:
        table = table.get(key, {})
    return table
