"""A patch that is a list of rows."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator, Sequence

from trainfix.core.bug import CRASH, occasional
from trainfix.core.declaration import Patch
from trainfix.core.gate import Gate
from trainfix.patches._changes.names import Imported
from trainfix.patches._changes.row import Row


class Table(Patch):
    """Takes `Patch`'s fields beside its rows.

    It declares `meets` only if another library is the caller. Versions then show who meets it,
    and it is a finding of `audit` and `status`.
    """

    def __init__(self, id: str, *, rows: Sequence[Row], **declaration: Any) -> None:
        self.rows, self.is_finding = tuple(rows), "meets" in declaration
        declaration.setdefault("meets", occasional("code that was written for another release"))
        super().__init__(id, symptoms=[CRASH], **declaration)
        by_module: dict[str, list[tuple[Row, str]]] = {}
        for row in self.rows:
            row.patch = self
            for target in row.targets:
                by_module.setdefault(target.partition(":")[0], []).append((row, target))
        for module, placed in by_module.items():
            early = [pair for pair in placed if isinstance(pair[0], Imported)]
            late = [pair for pair in placed if pair not in early]
            if early:
                self.around_import(module)(functools.partial(_installed, early))
            if late:
                self.setup(module, optional=True)(functools.partial(_installed, late))


def table_of(library: str, affects: Gate, rows: Sequence[Row], **declaration: Any) -> Table:
    """A library's table for all that has no id of its own."""
    return Table(
        f"{library}-changed-interface".lower().replace("_", "-"),
        rows=rows,
        summary=f"Code that was written for another release of {library} stops on a name, an "
        "argument or a hook",
        cause="It was renamed, moved or dropped, or has not come yet.",
        fix="Gives such code what it got where it worked, and else says what to write instead.",
        affects=affects,
        probe=lambda: any(row.is_due() for row in rows),  # each looks before it acts
        **declaration,
    )


def _installed(placed: list[tuple[Row, str]], *module: object) -> Iterator[None]:
    groups: dict[tuple[Any, str], list[Row]] = {}
    for row, target in placed:
        if row.is_due():
            groups.setdefault((row.installed, target), []).append(row)
    with contextlib.ExitStack() as stack:
        for (installed, target), rows in groups.items():
            stack.enter_context(installed(rows, target))
        errors = contextlib.suppress(Exception)
        try:
            yield
        except GeneratorExit:  # Python is ending, and may have emptied the modules that undo
            with errors:
                stack.close()
