"""Seeded property tests of the variables' parsing."""

import random
import string

import pytest

from trainfix.core.settings import Settings

IDS = ["lib-one-bug", "lib-two"]
WORDS = {"1": True, "true": True, "yes": True, "on": True, "force": True}
WORDS.update({"0": False, "false": False, "no": False, "off": False})


def as_typed(word, chance):
    cased = "".join(chance.choice([letter.lower(), letter.upper()]) for letter in word)
    quote = chance.choice(["", "'", '"'])
    pad = [chance.choice(["", " ", "\t", "  ", "\r"]) for _ in range(4)]
    return f"{pad[0]}{quote}{pad[1]}{cased}{pad[2]}{quote}{pad[3]}"


@pytest.mark.parametrize("seed", range(10))
def test_any_spelling_of_a_value_means_the_same(seed):
    chance = random.Random(seed)
    for word, meaning in WORDS.items():
        settings = Settings({"TRAINFIX_LIB_ONE_BUG": as_typed(word, chance)}, IDS)
        assert settings.patches == {"lib-one-bug": meaning}
        assert bool(settings.forced) == (word == "force")
        assert not settings.problems
    blank = Settings({"TRAINFIX_DEFAULTS": as_typed("", chance), "OTHER": "1"}, IDS)
    assert (blank.defaults, blank.problems) == (None, [])


@pytest.mark.parametrize("seed", range(10))
def test_any_other_value_is_reported_and_has_no_effect(seed):
    chance = random.Random(seed)
    for _ in range(20):
        junk = "?" + "".join(chance.choices(string.printable + "é\udcff", k=chance.randrange(6)))
        name = chance.choice(["TRAINFIX_LIB_TWO", "TRAINFIX_DISABLE"])
        settings = Settings({name: junk}, IDS)
        assert (settings.patches, settings.disabled) == ({}, False)
        assert len(settings.problems) == 1
        assert name in settings.problems[0]


@pytest.mark.parametrize("seed", range(10))
def test_a_name_with_one_slip_points_to_the_right_one(seed):
    chance = random.Random(seed)
    for name in ("TRAINFIX_LIB_ONE_BUG", "TRAINFIX_DISABLE", "TRAINFIX_DEFAULTS"):
        at = chance.randrange(len("TRAINFIX_"), len(name))
        slipped = chance.choice(
            [name[:at] + name[at + 1 :], name[:at] + "Q" + name[at:], name.lower()]
        )
        assert Settings({slipped: "1"}, IDS).problems[0].endswith(f"did you mean {name}?")


def test_a_bad_value_names_the_nearest_and_force_is_only_for_patches():
    assert "did you mean 'true'" in Settings({"TRAINFIX_STRICT": "ture"}, IDS).problems[0]
    assert Settings({"TRAINFIX_DEFAULTS": "force"}, IDS).problems
