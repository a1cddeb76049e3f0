"""The catalogue's list of a table's rows."""

from __future__ import annotations

import itertools

from tools.evidence.code import INDEX
from tools.results import markdown_row
from trainfix.core.declaration import Patch
from trainfix.patches._changes import Row, Table


def listed(patch: Patch) -> list[str]:
    if not isinstance(patch, Table):
        return []
    head = ["", "| a program uses | on | cured | the edit |", "|---|---|---|---|"]
    return head + [
        markdown_row(f"`{row.key}`", _releases(row), "yes" if row.cures else "no", row.advice)
        for row in patch.rows
    ]


def counts() -> str:
    tables = [patch for patch in INDEX.loadable() if isinstance(patch, Table)]
    lines = ["| library | rows | that cure | that only give the edit | patches |", "|---" * 5 + "|"]
    for library, group in itertools.groupby(tables, lambda table: table.library):
        own = list(group)
        cures = [row.cures for table in own for row in table.rows]
        links = ", ".join(f"[{table.id}](patches/{library}.md#{table.id})" for table in own)
        numbers = (len(cures), sum(cures), len(cures) - sum(cures))
        lines.append(markdown_row(library, *map(str, numbers), links))
    return "\n".join(lines)


def _releases(row: Row) -> str:
    return f"`{row.when}`" if row.when else "all"
