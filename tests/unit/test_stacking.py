"""Several wrappers on one target, ours and other libraries'."""

import functools
import itertools

import pytest
import wrapt


@pytest.mark.parametrize("order", list(itertools.permutations("abc")))
def test_patches_stack_alike_and_come_off_in_any_order(world, order):
    for bug in "abc":
        world.patch(bug)
    library = world.load()
    original = library.add
    for bug in order:
        world.apply(f"fakelib-{bug}")
    left = ["a", "b", "c"]
    for bug in order:
        assert library.add(3, 2) == [1, *left]
        world.revert(f"fakelib-{bug}")
        left.remove(bug)
    assert library.add is original


def test_static_class_and_inherited_methods(world):
    names = ("static", "made", "inherited")
    world.patch("bug", *(f"fakelib.maths:Counter.{name}" for name in names))
    maths = world.load().maths
    before = dict(vars(maths.Counter))
    world.apply()
    assert maths.Counter().static(1) == ["static", "bug"]
    assert type("Sub", (maths.Counter,), {}).made() == ["Sub", "bug"]
    assert maths.Counter().inherited() == ["base", "bug"]
    assert maths.Base().inherited() == ["base"]
    world.revert()
    assert dict(vars(maths.Counter)) == before


def with_closure(counter):
    inner = counter.count
    counter.count = functools.wraps(inner)(lambda self: [*inner(self), "theirs"])


def with_bare_closure(counter):
    inner = counter.count
    counter.count = lambda self: [*inner(self), "theirs"]


def with_wrapt(counter):
    wrapt.wrap_function_wrapper(counter, "count", lambda f, _, a, k: [*f(*a, **k), "theirs"])


@pytest.mark.parametrize("foreign", [with_closure, with_bare_closure, with_wrapt])
@pytest.mark.parametrize("theirs_first", [True, False])
def test_another_librarys_wrapper_survives_apply_and_revert(world, foreign, theirs_first):
    world.patch("bug", "fakelib.maths:Counter.count")
    counter = world.load().Counter
    steps = [lambda: foreign(counter), world.apply]
    for step in steps if theirs_first else reversed(steps):
        step()
    for _ in range(2):
        world.apply()
        assert sorted(counter().count()) == ["bug", "count", "theirs"]
        world.revert()
        assert counter().count() == ["count", "theirs"]


def test_added_attributes_and_setups_are_undone(world):
    code = """
    patch.add("fakelib.maths:Counter.limit", None)
    patch.add("fakelib.maths:Counter.count", "must not replace what exists")

    @patch.setup("fakelib")
    def mark(module):
        module.marked = True
        yield
        del module.marked
    """
    world.patch("bug", code=code)
    world.apply()
    library = world.load()
    assert (library.Counter.limit, library.marked) == (None, True)
    world.revert()
    assert not hasattr(library.Counter, "limit")
    assert not hasattr(library, "marked")
    assert library.Counter().count() == ["count"]


def test_the_frameworks_errors_pass_through(world):
    world.patch("bug")
    world.apply()
    with pytest.raises(TypeError, match="unsupported operand"):
        world.load().add("a", 1)
