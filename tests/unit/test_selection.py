"""What the code and the variables select, and what the report then says."""

import json
import pickle
import sys

import pytest

import trainfix
from trainfix.core import notices


@pytest.fixture
def three(world):
    world.patch("base")
    world.patch("extra", options="default=False, needs=['fakelib-base']")
    world.patch("other")
    return world


def fixes(world):
    return world.load().add(3, 2)[1:]


@pytest.mark.parametrize(
    ("ids", "skip", "variables", "expected"),
    [
        ([], [], {}, ["base", "other"]),
        (["fakelib-extra"], [], {}, ["base", "extra"]),
        ([], ["fakelib-other"], {}, ["base"]),
        (["fakelib-extra"], ["fakelib-base"], {}, []),
        ([], [], {"FAKELIB_EXTRA": "1"}, ["base", "extra", "other"]),
        ([], ["fakelib-other"], {"FAKELIB_OTHER": "1"}, ["base", "other"]),
        (["fakelib-other"], [], {"FAKELIB_OTHER": "0"}, []),
        ([], [], {"DEFAULTS": "0"}, []),
        (["fakelib-other"], [], {"DEFAULTS": "0"}, ["other"]),
        (["fakelib-other"], [], {"DISABLE": "1", "FAKELIB_BASE": "force"}, []),
    ],
)
def test_what_apply_selects(three, monkeypatch, ids, skip, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"TRAINFIX_{name}", value)
    three.apply(*ids, skip=skip)
    assert fixes(three) == expected


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("STRICT", []),
        ("DEFAULTS", ["base", "other"]),
        ("FAKELIB_EXTRA", ["base", "extra"]),
    ],
)
def test_a_bare_import_activates_only_what_the_variables_ask(
    three, monkeypatch, variable, expected
):
    monkeypatch.setenv(f"TRAINFIX_{variable}", "1")
    three.session.start()
    assert fixes(three) == expected


def test_calls_add_up_and_the_latest_word_stands(three):
    three.apply("fakelib-other")
    three.apply("fakelib-extra")
    assert fixes(three) == ["base", "extra", "other"]
    three.apply(skip=["fakelib-other"])
    assert fixes(three) == ["base", "extra"]
    three.revert("fakelib-base")
    assert fixes(three) == []
    three.apply()
    assert fixes(three) == ["base", "other"]


def test_a_patch_whose_need_is_off_says_so(three, monkeypatch):
    monkeypatch.setenv("TRAINFIX_FAKELIB_BASE", "0")
    three.load()
    entry = three.apply("fakelib-extra")["fakelib-extra"]
    assert entry.state == "failed"
    assert "needs fakelib-base, which is off (TRAINFIX_FAKELIB_BASE=0)" in entry.reason


def test_a_need_that_this_release_lacks_is_no_obstacle(world):
    world.patch("old", affects="releases('fakelib', fixed='1.0')")
    world.patch("new", options="needs=['fakelib-old']")
    world.apply("fakelib-new", skip=["fakelib-old"])
    assert fixes(world) == ["new"]


@pytest.mark.parametrize(("value", "expected"), [("1", []), ("force", ["bug"])])
def test_only_force_passes_the_gate(world, monkeypatch, value, expected):
    world.library("2.0")
    world.patch("bug")
    monkeypatch.setenv("TRAINFIX_FAKELIB_BUG", value)
    world.apply()
    assert fixes(world) == expected


def test_an_unknown_id_raises_and_changes_nothing(three):
    for call in (three.apply, three.revert, lambda patch_id: three.apply(skip=[patch_id])):
        with pytest.raises(trainfix.UnknownPatchError, match="did you mean 'fakelib-other'"):
            call("fakelib_othre")
    with pytest.raises(TypeError, match="one an argument"):
        three.apply(["fakelib-base"])
    assert fixes(three) == []


def test_a_bad_variable_warns_once_or_raises_in_strict_mode(three, monkeypatch, caplog):
    monkeypatch.setenv("TRAINFIX_FAKELIB_OTHRE", "0")
    three.apply()
    three.apply()
    assert caplog.text.count("did you mean TRAINFIX_FAKELIB_OTHER?") == 1
    monkeypatch.setenv("TRAINFIX_STRICT", "yes")
    with pytest.raises(trainfix.SettingsError, match="TRAINFIX_FAKELIB_OTHRE"):
        three.apply()


def test_the_report_is_a_table_with_what_matters_first(three):
    three.load()
    report = three.apply("fakelib-other")
    assert [(entry.id, entry.state) for entry in report] == [
        ("fakelib-other", "applied"),
        ("fakelib-base", "off"),
        ("fakelib-extra", "off"),
    ]
    assert str(report).splitlines()[1].split()[:3] == ["fakelib-other", "applied", "no"]
    with pytest.raises(KeyError):
        report["fakelib-nothing"]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_report_is_plain_data_and_its_pickle_needs_no_patch(three, protocol):
    three.load()
    report = three.apply("fakelib-other")
    data = json.loads(json.dumps(report.to_dict()))
    assert (data["trainfix"], data["versions"]) == (trainfix.__version__, {"fakelib": "1.5"})
    assert data["patches"][0] == {
        "id": "fakelib-other",
        "state": "applied",
        "reason": "fakelib 1.5 has the bug",
        "triggered": False,
        "changes_results": False,
    }
    stored = pickle.dumps(report, protocol)
    three.library("9.0")
    del sys.modules["fakelib"]
    copy = pickle.loads(pickle.dumps(pickle.loads(stored), protocol))
    assert b"fakepatches" not in stored and isinstance(copy, trainfix.Report)
    assert (copy.to_dict(), str(copy), len(copy)) == (data, str(report), 3)
    assert "fakelib-base" in copy
    entry = pickle.loads(pickle.dumps(copy["fakelib-base"], protocol))
    assert repr(entry) == repr(report["fakelib-base"])
    with pytest.raises(trainfix.UnknownPatchError, match="did you mean 'fakelib-base'"):
        copy["fakelib-bas"]


def test_triggering_is_recorded_and_warns_once(world, caplog, capsys):
    code = """
    @patch.wrap("fakelib.maths:add")
    def fix(original, a, b):
        if b:
            patch.trigger()
        return a + b
    """
    world.patch("bug", code=code, options="unpatched='it subtracted.'")
    world.apply()
    world.load().add(1, 0)
    assert not world.entry("bug").triggered
    assert world.load().add(1, 2) == world.load().add(2, 1) == 3
    assert world.entry("bug").triggered
    notices.flush()
    assert caplog.messages == [
        "trainfix: fakelib-bug corrected this run. Without trainfix, it subtracted."
    ]
    assert capsys.readouterr().out == ""


def test_a_release_that_was_not_tested_neither_raises_nor_blocks(world, caplog):
    world.patch("old", affects='releases("fakelib", since="1.8", untested_since="1.2")')
    world.patch("needy", options='needs=["fakelib-old"]')
    report = world.apply(strict=True)
    assert (report["fakelib-old"].state, world.load().add(3, 2)) == ("not-tested", [1, "needy"])
    assert "may have the bug" in world.entry("old").reason and not caplog.records
