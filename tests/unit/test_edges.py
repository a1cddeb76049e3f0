"""Builds that lie between two releases, for a patch that acts differently on each."""

import ast
import importlib
import pkgutil

import pytest

import trainfix.patches
from trainfix.core.edges import Edge
from trainfix.core.gate import release_of
from trainfix.core.index import Index

INDEX = Index(plugins=False)
BY_HOOK = """
@patch.wrap("fakelib.maths:add", when=releases("fakelib", fixed=BOUND))
def old(original, a, b):
    return ["old"]

@patch.wrap("fakelib.maths:add", when=releases("fakelib", since=BOUND))
def new(original, a, b):
    return ["new"]
"""
BY_ASKING = """
NEW = releases("fakelib", since=BOUND)
patch.asks(NEW)

def side():
    return "new" if NEW.covers_installed() else "old"

@patch.wrap("fakelib.maths:add")
def either(original, a, b):
    return [side()]
"""
PRESENT = 'Edge("1.5.0", "fakelib.maths:add", text="a - b")'
ABSENT = 'Edge("1.5", "fakelib.maths:subtract")'
BY_NUMBER = 'Edge("1.5")'
UNPATCHED = 1


def outcome(world, version, code, declared):
    world.library(version)
    bound = f"from trainfix.core.edges import Edge\nBOUND = {declared or repr('1.5')}\n"
    world.patch("bug", code=bound + code, options="probe=lambda: True")
    world.apply()
    return world.load().add(3, 2)[0], world.entry("bug").state


@pytest.mark.parametrize("code", [BY_HOOK, BY_ASKING], ids=["when", "covers_installed"])
@pytest.mark.parametrize(
    ("version", "declared", "side"),
    [
        ("1.5+3f2a9c1", PRESENT, "new"),
        ("1.5+3f2a9c1", ABSENT, "old"),
        ("1.5rc1", ABSENT, "old"),
        ("1.4+3f2a9c1", PRESENT, "new"),  # made before its number was raised
        ("0.0.0", ABSENT, "old"),
        ("1.5rc1", BY_NUMBER, "new"),
        ("1.5", ABSENT, "new"),  # a release needs no evidence
        ("1.6.dev0", ABSENT, "new"),  # nor does a build beyond the edge
        ("1.4rc1", None, "old"),
        ("1.5+3f2a9c1", None, UNPATCHED),
        ("1.5+3f2a9c1", f"{PRESENT} & {ABSENT}", UNPATCHED),
        ("0.0.0", None, UNPATCHED),
    ],
)
def test_a_build_gets_what_its_source_needs_or_is_unverified(world, code, version, declared, side):
    state = "unverified" if side == UNPATCHED else "applied"
    assert outcome(world, version, code, declared) == (side, state)


@pytest.mark.parametrize(("declared", "side"), [(None, "new"), (ABSENT, "old")])
def test_force_goes_by_the_source_and_failing_that_by_number(world, monkeypatch, declared, side):
    monkeypatch.setenv("TRAINFIX_FAKELIB_BUG", "force")
    assert outcome(world, "1.5+3f2a9c1", BY_HOOK, declared) == (side, "applied")


def test_a_gate_on_another_package_counts_too(world):
    world.write("fakeside/__init__.py", "__version__ = '1.5rc1'")
    code = BY_ASKING.replace('releases("fakelib"', 'releases("fakeside"')
    assert outcome(world, "1.2", code, None) == (UNPATCHED, "unverified")
    assert "whether fakeside 1.5rc1 is in fakeside>=1.5" in world.entry("bug").reason


def patch_modules():
    return [
        package.name
        for package in pkgutil.walk_packages(trainfix.patches.__path__, "trainfix.patches.")
    ]


@pytest.mark.parametrize("patch_id", INDEX.ids)
def test_every_inner_bound_says_how_to_tell_its_sides(patch_id):
    gates = INDEX.load(patch_id).inner_gates
    ranges = [span for gate in gates for ranges in gate.alternatives for span in ranges]
    bounds = [bound for span in ranges for bound in (span.since, span.fixed) if bound]
    plain = [bound for bound in bounds if release_of(bound) and not isinstance(bound, Edge)]
    assert not plain, "make each an `Edge`, or git builds there go unverified"


def test_every_gate_that_a_patch_asks_is_declared():
    """One that `patch.asks` does not name would escape the check above."""
    found = {id(gate) for patch_id in INDEX.ids for gate in INDEX.load(patch_id).inner_gates}
    asked = [
        (module, node.value)
        for module in patch_modules()
        for node in ast.walk(ast.parse(trainfix.core.locate.source(module)))
        if isinstance(node, ast.Attribute) and node.attr == "covers_installed"
    ]
    assert asked
    for module, gate in asked:
        assert isinstance(gate, ast.Name), f"{module}, line {gate.lineno}: name this gate"
        assert id(getattr(importlib.import_module(module), gate.id)) in found, (module, gate.id)
