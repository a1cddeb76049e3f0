"""`trainfix check` reads a rank's notes while the rank is writing them."""

import io
from pathlib import Path

from trainfix.checking.events import Process
from trainfix.checking.inbox import Inbox


class Growing(io.FileIO):
    """A file whose writer adds `rest` as soon as a reader has reached the end."""

    rest = b""

    def __next__(self):
        line = self.readline()
        if not line:
            raise StopIteration
        if not line.endswith(b"\n"):
            with open(self.name, "ab") as writer:
                writer.write(self.rest)
        return line


def test_a_line_that_is_finished_during_a_read_is_taken_whole_by_the_next(tmp_path, monkeypatch):
    first, second = (f"{Process(trouble=word).line()}\n".encode() for word in ("first", "second"))
    (tmp_path / "1.jsonl").write_bytes(first + second[:20])
    monkeypatch.setattr(Growing, "rest", second[20:])
    monkeypatch.setattr(Path, "open", lambda path, mode: Growing(str(path), mode))
    inbox = Inbox(tmp_path)
    for word in ("first", "second"):
        assert inbox.read()
        assert [process.trouble for process in inbox.processes] == [word]
    assert not inbox.read()
