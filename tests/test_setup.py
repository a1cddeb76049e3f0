"""A misspelt DeepSpeed set-up fails where it is written, and does not test the default."""

import json
import pickle

import pytest

from trainfix.repros.deepspeed._setup import STOCK, VALUES, Setup

MISSPELT = [
    ("weights", "conditonal"),
    ("loop", "tensr"),
    ("precision", "fp32-sum"),
    ("groups", "empty"),
    ("stage", 4),
    ("stage", True),
    ("offload", "false"),
    ("offload", 1),
    ("clipping", None),
    ("ranks", 0),
    ("accumulation", 2.0),
    ("bucket", "auto"),
    ("prefetch", "atuo"),
]


@pytest.mark.parametrize(("field", "value"), MISSPELT)
def test_a_wrong_value_fails_however_the_record_is_made(field, value):
    row = {**Setup()._asdict(), field: value}
    for make in (
        lambda: Setup(**{field: value}),
        lambda: Setup(*row.values()),
        lambda: STOCK._replace(**{field: value}),
    ):
        with pytest.raises(ValueError, match=f"{field} cannot be {value!r}; it takes"):
            make()


@pytest.mark.parametrize("make", [Setup, STOCK._replace])
def test_a_misspelt_option_fails(make):
    with pytest.raises((TypeError, ValueError), match="ofload"):
        make(ofload=True)


def test_every_allowed_value_survives_json_and_pickle():
    for field, values in VALUES.items():
        for setup in (Setup(**{field: value}) for value in values):
            copies = {Setup(*json.loads(json.dumps(setup))), pickle.loads(pickle.dumps(setup))}
            assert copies == {setup}


def test_the_name_is_the_stage_and_what_differs_from_the_defaults():
    assert str(Setup()) == "stage=2"
    assert str(Setup(3)._replace(loop="tensor", ranks=3)) == "stage=3 ranks=3 loop=tensor"
