"""The reproducer of a table of changed interfaces: a small program for each row.

Where the row is due, the program must give the value that it gives where the call works by itself.
Under a handler it must still fail, with an error that the row declares.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any, Callable, NamedTuple

from trainfix.core.gate import Gate
from trainfix.patches._changes import Module, Row, Table
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

Program = Callable[[Rank], Any]
_ERRORS = (ImportError, AttributeError, TypeError, ValueError)


class Example(NamedTuple):
    rows: list[Row]
    program: Program
    gives: object
    where: Gate | None
    is_refused: bool

    @property
    def due(self) -> list[Row]:
        return [row for row in self.rows if row.gate.covers_installed()]


class TableReproducer(Reproducer):
    examples: list[Example]


class Examples:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.all: list[Example] = []

    def of(
        self, *keys: str, gives: object = True, where: Gate | None = None, is_refused: bool = False
    ) -> Callable[[Program], Program]:
        """Declare a program that uses the rows with these keys.

        gives: what it returns, written out. where: the releases that can run it, on both sides
        of the rows' edges. is_refused: where a row is due, it stops with that row's advice.
        """
        rows = {row.key: row for row in self.table.rows}

        def register(program: Program) -> Program:
            self.all.append(Example([rows[key] for key in keys], program, gives, where, is_refused))
            return program

        return register

    def reproducer(self, prepare: Callable[[], object]) -> Reproducer:
        repro = TableReproducer(prepare)
        repro.examples = self.all
        here = [found for found in self.all if not found.where or found.where.covers_installed()]
        due = [example for example in here if example.due]
        native = [example for example in here if not example.due]
        if here:
            repro.case("code for another release", seconds=600)(_running(due or native))
        if due and native:
            repro.case("code for this release", seconds=600, healthy=True)(_running(native))
        return repro


def _running(examples: list[Example]) -> Program:
    def run(rank: Rank) -> list[str]:
        failures = [_failure_of(example, rank) for example in examples]
        if any(failures):
            raise RuntimeError("; ".join(filter(None, failures)))
        return [example.program.__name__ for example in examples]

    return run


def _failure_of(example: Example, rank: Rank) -> str:
    name = example.program.__name__
    scratch = rank.scratch / f"{name}-{id(example)}"
    scratch.mkdir()
    try:
        _check(example, rank._replace(scratch=scratch))
    except Exception as error:
        if example.is_refused and any(f"{row.patch.id} (" in str(error) for row in example.due):
            return ""
        traceback.print_exc()
        return f"{name}: {type(error).__name__}: {error}"
    finally:
        _forget_moved_modules()
    return ""


def _check(example: Example, rank: Rank) -> None:
    for row in example.rows:
        row.was_used = False
    if example.due:
        caught = _caught(example, rank)
        is_declared = any(error in caught for row in example.due for error in row.errors)
        require(is_declared, f"under a handler it gave {caught or 'no error'}")
        require(not any(row.was_used for row in example.rows), "a row acted under a handler")
    got = example.program(rank)
    require(not (example.is_refused and example.due), "it was not refused")
    require(got == example.gives, f"it gave {got!r} for {example.gives!r}")
    unused = [row.key for row in example.rows if row.was_used != (row in example.due)]
    require(not unused, f"{unused} did not act as their gates say")


def _caught(example: Example, rank: Rank) -> str:
    errors = (*_ERRORS, *(getattr(row, "raises", ImportError) for row in example.rows))
    try:
        example.program(rank)
    except errors as error:
        return f"{type(error).__name__}: {error}"
    return ""


def _forget_moved_modules() -> None:
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if isinstance(getattr(spec, "loader_state", None), Module):
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
            del sys.modules[name]
