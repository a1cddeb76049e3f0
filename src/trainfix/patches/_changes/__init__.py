"""The table of changed interfaces: its kinds of row, and when a row may act."""

from trainfix.patches._changes.attributes import Attribute
from trainfix.patches._changes.call import Call
from trainfix.patches._changes.flags import Flags
from trainfix.patches._changes.keywords import ANY, Keyword, Required
from trainfix.patches._changes.modules import Module
from trainfix.patches._changes.names import Imported, Name
from trainfix.patches._changes.overrides import Override
from trainfix.patches._changes.row import Row
from trainfix.patches._changes.table import Table, table_of

__all__ = [
    "ANY",
    "Attribute",
    "Call",
    "Flags",
    "Imported",
    "Keyword",
    "Module",
    "Name",
    "Override",
    "Required",
    "Row",
    "Table",
    "table_of",
]
