"""Run in a stack with torch: print each row that lacks an example on a side of its edges."""

import sys
from unittest import mock

from tools.evidence import plan
from tools.evidence.code import INDEX
from tools.evidence.records import Record
from tools.evidence.releases import distribution
from trainfix.core import locate
from trainfix.core.index import declared_in
from trainfix.patches._changes import Table


def runs_in(example, where):
    gate = example.where
    packages = gate.packages if gate else ()
    return not gate or gate.covers({name: where.version(distribution(name)) for name in packages})


def lacking(table):
    if locate.spec(table.library) is None:  # the examples are only listed, and none is run
        sys.modules[table.library] = mock.MagicMock(__version__="")
    record, examples = Record(table.id), declared_in(INDEX.reproducer(table.id), "repro").examples
    for row in table.rows:
        own = [example for example in examples if row in example.rows]
        if not own:
            yield row.key
        for where in map(record.environment, plan.sides_of(record, row) if own else ()):
            if not any(runs_in(example, where) for example in own):
                yield f"{row.key} on {where}"


for patch in map(INDEX.load, INDEX.ids):
    # Where a library is the caller, running that library is the example.
    if isinstance(patch, Table) and not patch.is_finding:
        for gap in lacking(patch):
            print(patch.id, gap)
