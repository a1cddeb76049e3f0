"""Which changes of the patches a resume warns of."""

import pytest

from trainfix.recording.comparison import difference


def record(state, changes_results=True):
    entry = {"id": "lib-bug", "state": state, "changes_results": changes_results}
    return {"patches": [entry] if state else []}


@pytest.mark.parametrize("other", ["off", "failed", "unverified", "not-tested", None])
def test_a_patch_that_only_one_run_has_is_named(other):
    assert difference(record("applied"), record(other)) == "On then, and not now: lib-bug."
    assert difference(record(other), record("applied")) == "On now, and not then: lib-bug."
    assert not difference(record("applied", False), record(other, False))
    assert not difference(record("pending"), record(other))


@pytest.mark.parametrize("other", ["applied", "pending", "not-needed"])
def test_a_run_that_is_right_in_another_way_is_no_different(other):
    assert not difference(record("applied"), record(other))
    assert not difference(record(other), record("applied"))


def test_a_long_list_starts_with_what_triggered():
    entry = {"state": "applied", "changes_results": True}
    many = [{**entry, "id": letter, "triggered": letter == "j"} for letter in "abcdefghij"]
    listed = difference({"patches": many}, record(None)).partition(": ")[2]
    assert listed == "j, a, b, c, d, e, f, g and 2 more."
