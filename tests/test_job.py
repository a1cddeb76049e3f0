"""A misspelt job fails where it is written, and does not test the default."""

import json
import pickle

import pytest

from trainfix.repros.jobs.job import STOCK, VALUES, Job, deepspeed_job, trainer_job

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
    row = {**deepspeed_job()._asdict(), field: value}
    for make in (
        lambda: deepspeed_job(**{field: value}),
        lambda: Job(*row.values()),
        lambda: STOCK._replace(**{field: value}),
    ):
        with pytest.raises(ValueError, match=f"{field} cannot be {value!r}; it takes"):
            make()


@pytest.mark.parametrize("make", [deepspeed_job, STOCK._replace])
def test_a_misspelt_option_fails(make):
    with pytest.raises((TypeError, ValueError), match="ofload"):
        make(ofload=True)


def test_every_allowed_value_survives_json_and_pickle():
    for field, values in VALUES.items():
        for job in (STOCK._replace(**{field: value}) for value in values):
            copies = {Job(*json.loads(json.dumps(job))), pickle.loads(pickle.dumps(job))}
            assert copies == {job}


def test_the_name_is_the_stage_and_what_differs_from_the_defaults():
    assert str(deepspeed_job()) == "stage=2"
    assert (
        str(deepspeed_job(stage=3)._replace(loop="tensor", ranks=3))
        == "stage=3 ranks=3 loop=tensor"
    )
    assert str(trainer_job()) == "as usual"


def test_a_driver_refuses_a_field_that_it_would_ignore():
    trainer_job(lora=True, ranks=2).require_only("lora")
    with pytest.raises(ValueError, match=r"would ignore .*workers"):
        trainer_job(lora=True, workers=2).require_only("lora")
