"""How `needs` is resolved, and what it holds back."""

import sys

import pytest

OUTSIDE = "releases('fakelib', fixed='1.0')"


def declare(world, **needs):
    for bug, others in needs.items():
        world.patch(bug, options=f"needs={ids(others)}")


def ids(bugs):
    return [f"fakelib-{bug}" for bug in bugs]


def test_needs_are_transitive_and_leave_out_unknown_ids(world):
    declare(world, a="bc", b="cx", c="", d="")
    index = world.session.index
    assert index.needs_first("fakelib-a") == ids("cba")
    index.with_needs(ids("a")).clear()  # the caller's own
    assert index.with_needs(ids("ay")) == set(ids("abc"))


def test_a_need_is_installed_first(world):
    code = """
    @patch.setup("fakelib")
    def note(module):
        vars(module).setdefault("installed", []).append(patch.id)
        yield
    """
    for bug, others in {"a": "b", "b": "c", "c": ""}.items():
        world.patch(bug, code=code, options=f"needs={ids(others)}")
    world.apply("fakelib-a")
    assert world.load().installed == ids("cba")


def test_a_cycle_comes_and_goes_as_one(world):
    declare(world, a="b", b="c", c="a")
    world.apply("fakelib-b", strict=True)
    assert world.load().add(3, 2) == [1, "a", "b", "c"]
    world.revert("fakelib-c")
    assert world.load().add(3, 2) == [1]


def test_a_cycle_comes_back_once_its_member_is_no_longer_skipped(world):
    declare(world, a="b", b="c", c="a")
    world.load()
    assert world.apply(skip=["fakelib-c"])["fakelib-a"].state == "failed"
    world.apply()
    assert world.load().add(3, 2) == [1, "a", "b", "c"]


@pytest.mark.parametrize(("affects", "state"), [(None, "failed"), (OUTSIDE, "applied")])
def test_a_needs_need_counts_only_where_the_need_is_due(world, affects, state):
    declare(world, a="b", c="")
    world.patch("b", affects=affects, options="needs=['fakelib-c']")
    world.load()
    assert world.apply(skip=["fakelib-c"])["fakelib-a"].state == state


def test_an_unknown_need_fails_the_patch(world):
    declare(world, a="x")
    assert "no patch has the id 'fakelib-x'" in world.apply()["fakelib-a"].reason


def test_a_patch_that_is_not_due_loads_no_other_librarys_patches(world):
    world.write("fakepatches/fakeother/__init__.py")
    world.write("fakepatches/fakeother/b.py", "patch = None")
    world.patch("a", affects=OUTSIDE, options="needs=['fakeother-b']")
    world.apply()
    world.load()
    assert "fakepatches.fakeother.b" not in sys.modules
