"""A resume has the patches that its checkpoint had, whatever is selected now."""

import json

import pytest

import trainfix
from trainfix.core import footing, notices
from trainfix.patches._footing import files

FIX = """
@patch.wrap("fakelib.maths:add")
def fix(original, a, b):
    return [a + b] if patch.corrects(a) else original(a, b)
"""
ID = "fakelib-bug"
ON, OFF = footing.note_of({ID: True}), footing.note_of({ID: False})
SELECTIONS = {
    "default": {},
    "pinned": {"DEFAULTS": "0.4.0"},
    "named": {"FAKELIB_BUG": "1"},
    "vetoed": {"FAKELIB_BUG": "0"},
    "disabled": {"DISABLE": "1"},
}


class Owner(int):
    pass


class Engine:
    def __add__(self, other):
        return 5

    def __sub__(self, other):
        return 1


@pytest.fixture
def start(world, monkeypatch):
    def start(options, selection="default"):
        dated = "" if "default=False" in options else "default_since='0.6.0', "
        world.patch("bug", code=FIX, options=f"unpatched='it subtracted.', {dated}{options}")
        for name, value in SELECTIONS[selection].items():
            monkeypatch.setenv(f"TRAINFIX_{name}", value)
        world.apply(strict=True)
        return lambda owner=3: world.load().add(owner, 2) == [5]

    return start


@pytest.mark.parametrize(
    ("kind", "selection", "afresh", "without_note", "noted_off", "noted_on"),
    [
        (footing.STEPS, "default", True, False, False, True),
        (footing.STEPS, "pinned", False, False, False, True),
        (footing.STEPS, "named", True, True, False, True),
        (footing.STEPS, "vetoed", False, False, False, True),
        (footing.STEPS, "disabled", False, False, False, False),
        (footing.UPDATES, "default", True, False, False, True),
        (footing.UPDATES, "pinned", False, False, False, True),
        (footing.UPDATES, "named", True, True, True, True),
        (footing.UPDATES, "vetoed", False, False, False, False),
    ],
)
def test_who_decides(start, kind, selection, afresh, without_note, noted_off, noted_on):
    acts = start(f"footing={kind!r}", selection)
    for note, expected in ((None, without_note), (OFF, noted_off), (ON, noted_on)):
        assert acts() is afresh
        with footing.run():
            footing.resume(note)
            assert acts() is expected
            assert footing.note()["patches"].get(ID, False) is expected


@pytest.mark.parametrize(
    ("selection", "note", "state", "word"),
    [("default", None, "off", "off"), ("pinned", ON, "applied", "on")],
)
def test_a_resume_says_once_what_it_keeps(world, start, caplog, selection, note, state, word):
    acts = start(f"footing={footing.STEPS!r}", selection)
    world.load()
    for _ in range(2):
        with footing.run():
            footing.resume(note)
            acts(), acts()
            assert world.entry("bug").state == state
    assert [message for message in caplog.messages if "keeps" in message] == [
        f"trainfix: this run keeps its number of steps as its checkpoint was written, with {ID} "
        f"{word}."
    ]


def test_a_resume_that_does_not_meet_the_bug_says_nothing(world, start, caplog):
    start(f"footing={footing.STEPS!r}")
    world.load()
    with footing.run():
        footing.resume(None)
    assert caplog.messages == []


def test_each_owner_has_its_own_footing(world, start):
    acts, resumed, other = start(f"footing={footing.ORDER!r}"), Engine(), Engine()
    world.load()
    footing.resume(None, resumed, None, Owner())
    assert (acts(resumed), acts(other)) == (False, True)
    assert (footing.note(resumed), footing.note(other)) == (OFF, ON)


def test_a_patch_that_is_off_says_once_that_its_bug_was_met(world, start, caplog):
    acts = start("default=False, watches=True")
    assert not acts() and not acts()
    notices.flush()
    (message,) = caplog.messages
    assert "met the bug" in message and "TRAINFIX_FAKELIB_BUG=1" in message
    assert world.entry("bug").state == "off"
    world.apply(ID)
    assert acts() and world.entry("bug").reason == "fakelib 1.5 has the bug"


def test_revert_leaves_nothing_on_standby(world, start):
    start(f"footing={footing.STEPS!r}", "pinned")
    assert hasattr(world.load().add, "__wrapped__")
    world.revert()
    assert not hasattr(world.load().add, "__wrapped__") and not footing.installed


def test_a_patch_on_standby_that_does_not_fit_is_only_off(world, caplog):
    world.patch("bug", "fakelib.maths:gone", options="default=False, watches=True")
    world.apply(strict=True)
    world.load()
    assert world.entry("bug").state == "off" and caplog.messages == []


def test_a_note_counts_until_its_checkpoint_is_saved_over(world, tmp_path):
    files.write(tmp_path, ON, b"step 5")
    assert files.resume(tmp_path, b"step 5")["patches"] == {ID: True}
    assert files.resume(tmp_path, b"another run's step 5") is None


def test_a_runs_record_stands_in_for_a_note(world, tmp_path):
    entries = [{"id": ID, "state": "applied", "changes_results": True}]
    (tmp_path / "trainfix.json").write_text(json.dumps({"format": 1, "patches": entries}))
    assert files.resume(tmp_path, b"") == ON


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "JSONDecodeError"),
        ("null", "cannot read"),
        ("[]", "damaged"),
        ('{"format": 1, "patches": {"a": "no"}}', "damaged"),
        ('{"format": 2}', "has format 2"),
    ],
)
def test_a_note_that_cannot_be_read_stops_the_resume(world, tmp_path, text, cause):
    (tmp_path / files.NAME).write_text(text)
    with pytest.raises(trainfix.TrainfixError, match=cause) as raised:
        files.resume(tmp_path, b"")
    assert files.NAME in str(raised.value)
