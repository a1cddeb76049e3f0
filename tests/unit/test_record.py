"""The stored format of a run's record."""

import json

import pytest

import trainfix
from trainfix.recording import record

FORMAT_1 = {
    "format": 1,
    "time": "2026-01-02T03:04:05Z",
    "rank": 0,
    "trainfix": "0.4.0",
    "python": "3.11.2",
    "versions": {"lib": "1.0"},
    "patches": [
        {"id": "lib-a", "state": "off", "reason": "", "triggered": False, "changes_results": True}
    ],
}


def test_format_1_is_written_and_stays_readable(world, tmp_path):
    world.patch("bug")
    written = record.record_of(world.apply())
    assert written["format"] == 1 and set(FORMAT_1) <= set(written)
    assert set(FORMAT_1["patches"][0]) <= set(written["patches"][0])
    for kept in (written, FORMAT_1, {**FORMAT_1, "a later key": 1}):
        record.write(tmp_path / "record.json", kept)
        assert record.read(tmp_path / "record.json") == kept


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editor_may_save_it_again(tmp_path, encoding):
    (tmp_path / "record").write_text(json.dumps(FORMAT_1), encoding=encoding)
    assert record.read(tmp_path / "record") == FORMAT_1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        (json.dumps(FORMAT_1)[:-9], "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a trainfix record"),
        (json.dumps({**FORMAT_1, "format": 2}), "has format 2"),
        (json.dumps({**FORMAT_1, "patches": [{"id": 1}]}), "damaged"),
        (" " * (record.MOST_BYTES + 1), "larger than"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_read_is_named(tmp_path, text, cause):
    (tmp_path / "record").write_text(text)
    with pytest.raises(trainfix.TrainfixError, match=cause):
        record.read(tmp_path / "record")
