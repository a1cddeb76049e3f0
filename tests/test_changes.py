"""Each row of a table has an example, which runs on both sides of the row's edges."""

import pytest

from tools.evidence import plan
from tools.evidence.code import INDEX
from tools.evidence.records import Record
from tools.evidence.releases import distribution
from trainfix.core.index import declared_in
from trainfix.patches._changes import Table

TABLES = [patch for patch in map(INDEX.load, INDEX.ids) if isinstance(patch, Table)]
# Where a library is the caller, running that library is the example.
FOR_PROGRAMS = [pytest.param(table, id=table.id) for table in TABLES if not table.is_finding]


def examples_of(table):
    return declared_in(INDEX.reproducer(table.id), "repro").examples


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.id)
def test_each_row_has_its_own_key_and_says_what_to_write(table):
    keys = [row.key for row in table.rows]
    assert sorted(keys) == sorted(set(keys))
    assert [row.key for row in table.rows if not row.advice or not row.errors] == []


@pytest.mark.parametrize("table", FOR_PROGRAMS)
def test_each_row_has_an_example_on_both_sides_of_its_edges(table):
    record, examples, lacking = Record(table.id), examples_of(table), []
    for row in table.rows:
        own = [example for example in examples if row in example.rows]
        lacking += [] if own else [row.key]
        for where in map(record.environment, plan.sides_of(record, row)):
            if not any(runs_in(example, where) for example in own):
                lacking.append(f"{row.key} on {where}")
    assert lacking == []


def runs_in(example, where):
    gate = example.where
    packages = gate.packages if gate else ()
    return not gate or gate.covers({name: where.version(distribution(name)) for name in packages})
