"""Version gates, by example and by seeded property."""

import random

import pytest

from trainfix.core.gate import Placement, releases

INSIDE, UNSURE, OUTSIDE = Placement.INSIDE, Placement.UNSURE, Placement.OUTSIDE


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.4", INSIDE),
        ("1.11.0.post2", INSIDE),
        ("1.11.0a0+b6df043", INSIDE),
        ("1.4.0+cpu", INSIDE),
        ("1.4.0+rocm5.4.2", INSIDE),
        ("1.4.0+20240101", INSIDE),
        ("1.4.0a0+b8f50d9", UNSURE),
        ("1.12.0a0+2c916ef.nv22.3", UNSURE),
        ("1.12.0.dev20220301+cu113", UNSURE),
        ("1.12.0+3f2a9c1", UNSURE),
        ("1.12.0+unknown", UNSURE),
        ("1.12.0+cu116", OUTSIDE),
        ("1.12.0.post1", OUTSIDE),
        ("1.3.1", OUTSIDE),
        ("1.40", OUTSIDE),
        ("0.0.0", UNSURE),
        ("master", UNSURE),
        ("", UNSURE),
        (None, OUTSIDE),
    ],
)
def test_vendor_conda_and_git_builds(version, expected):
    assert releases("a", since="1.4.0", fixed="1.12").place({"a": version}) is expected


def test_an_open_bug_is_unsure_beyond_the_last_release_run():
    gate = releases("a", since="1", open_through="2.5")
    placed = [gate.place({"a": version}) for version in ("0.9", "2.5.0.post15", "2.5.1")]
    assert placed == [OUTSIDE, INSIDE, UNSURE]


def dotted(numbers):
    return ".".join(map(str, numbers))


def some_release(chance):
    return chance.randint(1, 2), chance.choice([0, 2, 9, 10]), chance.choice([0, 1, 10])


@pytest.mark.parametrize("seed", range(10))
def test_placement_follows_the_numbers_whatever_the_label(seed):
    chance = random.Random(seed)
    for _ in range(100):
        since, fixed, release = (some_release(chance) for _ in range(3))
        if since >= fixed:
            with pytest.raises(ValueError, match="no release is from"):
                releases("a", since=dotted(since), fixed=dotted(fixed))
            continue
        gate = releases("a", since=dotted(since), fixed=dotted(fixed))
        plain = INSIDE if since <= release < fixed else OUTSIDE
        label = chance.choice(["", ".0", "+cpu", "+cu121", ".post3"])
        assert gate.place({"a": dotted(release) + label}) is plain
        early = chance.choice(["a0", "rc1", ".dev1", f"+{chance.getrandbits(32):07x}a"])
        at_edge = release in (since, fixed)
        assert gate.place({"a": dotted(release) + early}) is (UNSURE if at_edge else plain)


@pytest.mark.parametrize("seed", range(5))
def test_gates_over_several_packages_follow_three_valued_logic(seed):
    chance = random.Random(seed)
    examples = {"1.5": INSIDE, "2.0rc1": UNSURE, "2.0": OUTSIDE, None: OUTSIDE}
    a, b, c = (releases(name, since="1", fixed="2") for name in "abc")
    for _ in range(50):
        versions = {name: chance.choice(list(examples)) for name in "abc"}
        in_a, in_b, in_c = (examples[versions[name]] for name in "abc")
        assert (a & (b | c)).place(versions) is min(in_a, max(in_b, in_c))
        assert (a & b | c).place(versions) is max(min(in_a, in_b), in_c)


@pytest.mark.parametrize(
    ("a", "b", "untested"),
    [("1.5", "3", True), ("1.5", "2", False), ("0.9", "3", False), ("2", "3", False)],
)
def test_untested_is_only_what_would_otherwise_be_inside(a, b, untested):
    gate = releases("a", since="2", fixed="4", untested_since="1") & releases("b", since="3")
    assert gate.is_untested({"a": a, "b": b}) is untested
    assert not (gate | releases("a", fixed="1.6")).is_untested({"a": a, "b": b})


def test_a_malformed_gate_is_refused():
    with pytest.raises(ValueError, match="needs a later `since`"):
        releases("a", since="1", untested_since="1.0")
    with pytest.raises(ValueError, match="not a release number"):
        releases("a", since=">=1.0")
    with pytest.raises(ValueError, match="either fixed or open"):
        releases("a", fixed="2", open_through="2")
