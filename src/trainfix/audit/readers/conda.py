"""Read an environment.yml, and `conda list --export` or `--explicit`."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from trainfix.audit import conda_spec
from trainfix.audit.parsers import as_list, place_of
from trainfix.audit.pin import Gap, Item, unreadable
from trainfix.audit.readers import requirements_txt
from trainfix.audit.text import without_chatter


def read_environment(document: Mapping[str, Any], file: str) -> Iterator[Item]:
    if not {"dependencies", "channels", "name"} & set(document):
        raise KeyError("dependencies")
    dependencies = document.get("dependencies") or []
    if not isinstance(dependencies, list):
        first = next(iter(dependencies)) if isinstance(dependencies, dict) else dependencies
        raise unreadable(place_of(first, file), str(first), "an item of a list of dependencies")
    for entry in filter(None, dependencies):
        if isinstance(entry, str):
            yield conda_spec.read(entry, place_of(entry, file))
        else:
            for installer, value in entry.items():
                yield from _section(installer, value, file)


def _section(installer: str, value: Any, file: str) -> Iterator[Item]:
    if installer == "pip":
        for entry in filter(None, as_list(value or [])):
            for line in filter(None, map(requirements_txt.without_comment, entry.split("\n"))):
                yield from requirements_txt.read_line(line, place_of(entry, file))
    elif installer.startswith("sel("):  # mamba's selector of a platform
        yield conda_spec.read(value, place_of(value, file))._replace(marker=str(installer))
    else:
        yield Gap(str(installer), place_of(installer, file), "audit reads only conda's and pip's")


def read_export(text: str, file: str) -> Iterator[Item]:
    for number, line in enumerate(without_chatter(text).split("\n"), 1):
        spec = requirements_txt.without_comment(line).strip()
        if spec not in ("", "@EXPLICIT"):
            yield conda_spec.read(spec, f"{file}:{number}")
