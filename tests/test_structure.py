"""The shape of the source: each bug is declared in one place, and imports point one way."""

import ast

import graphlib
import pytest

from tools.evidence.code import INDEX, SOURCE, imported_by, module_of
from tools.stacks.environment import ROOT
from trainfix.core.faults import known_faults

SHIPPED = sorted(SOURCE.rglob("*.py"))


def test_no_table_is_keyed_by_the_ids_of_bugs():
    ids = {*INDEX.ids, *(fault.id for fault in known_faults())}
    tables = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in SHIPPED
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, (ast.Dict, ast.Set))
        and any(
            getattr(key, "value", None) in ids
            for key in getattr(node, "keys", None) or getattr(node, "elts", ())
            if isinstance(key, ast.Constant)
        )
    ]
    assert tables == [], "make it a field of the declaration"


def test_no_imports_form_a_circle():
    """An import within a function counts. One that only mypy reads does not."""
    modules = {module_of(path): path for path in [*SHIPPED, *ROOT.glob("tools/**/*.py")]}
    graph = {
        name: set(imported_by(path)) & modules.keys() - {name} for name, path in modules.items()
    }
    graph["trainfix"] = set()  # the public verbs load the rest only when they are called
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_the_check_takes_no_patchs_word():
    """It must find a patch that is wrong, so it measures what patches do and imports none."""
    imports = {name for path in SOURCE.rglob("checking/**/*.py") for name in imported_by(path)}
    assert "trainfix.checking.records" in imports
    assert [name for name in imports if name.startswith("trainfix.patches")] == []
