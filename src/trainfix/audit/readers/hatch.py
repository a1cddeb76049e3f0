"""Read a hatch.toml, or `[tool.hatch]`."""

from __future__ import annotations

import re
from typing import Any, Iterator, Mapping

from trainfix.audit.parsers import as_list
from trainfix.audit.pin import Item, in_group
from trainfix.audit.readers import requirements_txt

_LISTS = ("dependencies", "extra-dependencies", "set-dependencies", "set-extra-dependencies")


def read(table: Mapping[str, Any], file: str) -> Iterator[Item]:
    for name, environment in table.get("envs", {}).items():
        yield from in_group(_lists_in(environment, file), name)
        for source, conditions in environment.get("overrides", {}).items():
            for condition, changes in conditions.items():
                for number, item in enumerate(_lists_in(changes, file)):
                    yield from in_group([item], f"{name}.{source}.{condition}.{number}")


def _lists_in(table: Mapping[str, Any], file: str) -> Iterator[Item]:
    for entry in (entry for key in _LISTS for entry in as_list(table.get(key, []))):
        line = entry if isinstance(entry, str) else entry["value"]
        line = re.sub(r"\{root(:\w+)*\}", ".", line)
        if "{" in line:
            yield from requirements_txt.unresolved(line, file, "Hatch fills this in as it runs")
        else:
            yield from requirements_txt.read_line(line, file)
