"""Several wrappers on one target, ours and other libraries'."""

import functools
import inspect
import itertools
import operator
import typing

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


def test_a_fix_that_patches_share_runs_once_and_stays_until_the_last_is_reverted(world):
    world.write("fakepatches/fakelib/_shared.py", "fix = lambda f, a, b: f(a, b) + ['shared']")
    hook = "from fakepatches.fakelib._shared import fix\npatch.wrap('fakelib.maths:add')(fix)"
    for bug in "ab":
        world.patch(bug, code=hook)
    library = world.load()
    world.apply()
    assert library.add(3, 2) == [1, "shared"]
    world.revert("fakelib-a")
    assert library.add(3, 2) == [1, "shared"]
    world.revert("fakelib-b")
    assert library.add(3, 2) == [1]


@pytest.mark.parametrize("name", ["plain", "rows"])
def test_a_wrapper_answers_introspection_as_its_original_does(world, name):
    world.write(
        "fakelib/shapes.py",
        """
        def plain(a: int, b=2, *rest, c=3, **options) -> list:
            "Its text."
            return [a]

        def rows(a, b=2):
            yield a
        """,
    )
    passing = f"patch.wrap('fakelib.shapes:{name}')(lambda f, *args, **kw: f(*args, **kw))"
    world.patch("bug", code=passing)
    shapes = world.load("fakelib.shapes")
    questions = [
        *(inspect.getfullargspec, inspect.signature, inspect.isgeneratorfunction),
        *(inspect.getsource, typing.get_type_hints, lambda function: list(function(7))),
        functools.partial(inspect.signature, follow_wrapped=False),
        operator.attrgetter("__defaults__", "__kwdefaults__", "__doc__", "__qualname__"),
    ]
    original = getattr(shapes, name)
    world.apply()
    wrapper = getattr(shapes, name)
    assert wrapper is not original
    assert [ask(wrapper) for ask in questions] == [ask(original) for ask in questions]


def test_a_patch_that_the_run_got_round_is_not_reported_as_applied(world):
    world.patch("bug")
    world.load()
    assert world.apply()["fakelib-bug"].state == "applied"
    world.session.index.load("fakelib-bug").bypassed = "the loop was replaced"
    assert str(world.entry("bug")) == "fakelib-bug is failed: the loop was replaced"
