"""The tables of changed interfaces are whole, and the tool that finds changes finds them."""

import json

import pytest

from tools.changes.difference import GRIFFE, changes, without_rows
from tools.evidence.code import INDEX
from tools.stacks.environment import Environment
from trainfix.patches._changes import Table

TABLES = [patch for patch in map(INDEX.load, INDEX.ids) if isinstance(patch, Table)]
OLD = """
from lib.tools import helper
def moved(): ...
class Gone:
    size = 1
class Loop:
    tokenizer = None
    def __init__(self, gpus, steps): ...
    def log(self, logs): ...
    def save(self, path, metrics): ...
"""
NEW = """
class Loop:
    def __init__(self, steps, devices): ...
    def log(self, logs, start_time): ...
    def save(self, path, **options): ...
"""


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.id)
def test_each_row_has_its_own_key_and_says_what_to_write(table):
    keys = [row.key for row in table.rows]
    assert sorted(keys) == sorted(set(keys))
    assert [row.key for row in table.rows if not row.advice or not row.errors] == []


def test_each_row_has_an_example_on_both_sides_of_its_edges():
    done = Environment("default").run("-m", "tests.real.row_examples")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_difference_of_two_releases(tmp_path):
    def interface(release, **modules):
        package = tmp_path / release / "lib"
        package.mkdir(parents=True)
        for name, text in {"__init__": "", **modules}.items():
            (package / f"{name}.py").write_text(text)
        done = GRIFFE.run("-m", "tools.changes.interface", package, 2)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    old, new = interface("1", core=OLD, lost="x = 1"), interface("2", core=NEW, io="moved = 1")
    found = list(changes(old, new))
    assert list(map(str, found)) == [
        "lib.core:helper is gone",
        "lib.core:moved is gone, and lib.io:moved has that name",
        "lib.core:Gone is gone",
        "lib.core:Loop.tokenizer is gone",
        "lib.core:Loop.__init__ lost `gpus`",
        "lib.core:Loop.log gained `start_time`, which overrides lack",
        "lib.lost is gone",
    ]
    rows = [("Loop(gpus=)", ["lib.core:Loop.__init__"]), ("lib.core.moved", ["lib.core"])]
    assert list(without_rows(found, rows)) == [found[at] for at in (0, 2, 3, 5, 6)]
