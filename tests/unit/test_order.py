"""The order that patches state on a target that they share."""

import itertools

import pytest

from trainfix.core.hooks import Wrap
from trainfix.core.index import Index
from trainfix.core.sites import innermost_first

INDEX = Index(plugins=False)
WRAPS = [
    hook for patch_id in INDEX.ids for hook in INDEX.load(patch_id).hooks if isinstance(hook, Wrap)
]
ORDERED = """
@patch.wrap("fakelib.maths:add", {order})
def fix(original, a, b):
    return original(a, b) + [{bug!r}]
"""


def declare(world, **orders):
    for bug, order in orders.items():
        world.patch(bug, code=ORDERED.format(bug=bug, order=order))


def stacked(world):
    """Innermost first."""
    return "".join(world.load().add(3, 2)[1:])


@pytest.mark.parametrize("arrival", list(itertools.permutations("abc")))
@pytest.mark.parametrize(
    ("a", "c"), [("outside=['fakelib-c']", ""), ("", "inside=['fakelib-a']")], ids=["out", "in"]
)
def test_a_stated_order_beats_the_alphabet_whatever_came_first(world, arrival, a, c):
    declare(world, a=a, b="", c=c)
    world.load()
    for bug in arrival:
        world.apply(f"fakelib-{bug}")
    assert stacked(world) == "bca"


def test_an_absent_id_is_ignored(world):
    declare(world, a="outside=['fakelib-c', 'fakelib-nothing']", b="", c="")
    world.apply(strict=True)
    assert stacked(world) == "bca"
    world.revert("fakelib-c")
    assert stacked(world) == "ab"


def test_a_patchs_own_fixes_stay_together_in_the_order_written(world):
    first = ORDERED.format(bug="1", order="outside=['fakelib-b']")
    world.patch("a", code=first + ORDERED.format(bug="2", order=""))
    world.patch("b")
    world.apply()
    assert stacked(world) == "b12"


def test_a_cycle_fails_the_patch_that_closes_it(world):
    declare(world, a="outside=['fakelib-b']", b="outside=['fakelib-a']", c="")
    world.apply()
    assert stacked(world) == "ac"
    assert world.entry("b").state == "failed"
    cycle = "fakelib-a outside fakelib-b, fakelib-b outside fakelib-a"
    assert f"fakelib.maths:add has a cycle: {cycle}" in world.entry("b").reason


@pytest.mark.parametrize(
    ("order", "reason"), [("inside=['fakelib-a']", "cycle"), ("inside='fakelib-b'", "lists")]
)
def test_a_senseless_order_leaves_the_target_alone(world, order, reason):
    declare(world, a=order)
    original = world.load().add
    assert reason in world.apply()["fakelib-a"].reason
    assert world.load().add is original


@pytest.mark.parametrize("target", sorted({w.target for w in WRAPS if w.outside or w.inside}))
def test_built_in_patches_name_only_others_on_the_same_target_and_no_cycle(target):
    layers = [wrap for wrap in WRAPS if wrap.target == target]
    for layer in layers:
        others = {layer.patch_id for layer in layers} - {layer.patch_id}
        assert {*layer.outside, *layer.inside} <= others, layer.patch_id
    innermost_first(layers)
