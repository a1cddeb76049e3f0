"""Start child processes, follow them under a time limit, and end them with their descendants."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NoReturn, Sequence

# Each supervisor above a process, by its folder's name: it finds those that left their group.
MARKS = "REPRO_RUN"
OUTPUT_BYTES = 20_000
PEERS_SECONDS = 0.5  # after one child fails, for its peers' last words: they may wait for ever


class Supervisor:
    """Its children share a temporary folder and a log, and each leads a process group.

    env: their variables. grace: the seconds that they get to end what they started themselves.
    """

    def __init__(self, env: Mapping[str, str] = os.environ, grace: float = 0) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="trainfix-"))
        self.exits: dict[int, int] = {}  # by pid: the exit code, or minus the signal
        self._log = self.folder / "output.log"
        self._log.touch()
        (self.folder / "events.jsonl").touch()
        self._env = {**env, MARKS: f"{env.get(MARKS, '')} {self.folder.name}"}
        if MARKS not in env:  # only the outermost, as a socket's path must stay short
            self._env["TMPDIR"] = str(self.folder)
        self._grace, self._deadline = grace, 0.0
        self._children: dict[int, subprocess.Popen[bytes] | None] = {}

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def spawn(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, piped: bool = False
    ) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            child = subprocess.Popen(
                command,
                env={**self._env, **(env or {})},
                cwd=self.folder,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                start_new_session=True,
            )
        self._children[child.pid] = child
        return child

    def fork(self, body: Callable[[], object], env: Mapping[str, str] | None = None) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.environ.update({**self._env, **(env or {})})
                os.chdir(self.folder)
                log = os.open(self._log, os.O_WRONLY | os.O_APPEND)
                os.dup2(log, 1)
                os.dup2(log, 2)
                body()
            finally:
                os._exit(1)
        self._children[pid] = None

    def events(self, seconds: float, glance: Callable[[], None] = lambda: None) -> Iterator[Any]:
        """What the children `tell`, until one ends or time is up. It calls `glance` often."""
        self.allow(seconds)
        with (self.folder / "events.jsonl").open("rb") as file:
            unread = b""
            while True:
                is_over = not self.poll() or time.monotonic() > self._deadline
                *lines, unread = (unread + file.read()).split(b"\n")
                yield from map(json.loads, lines)
                if is_over:
                    return
                if self.exits:
                    self.hurry()
                glance()
                time.sleep(0.01)

    def allow(self, seconds: float) -> None:
        """Set the time limit anew."""
        self._deadline = time.monotonic() + seconds

    def hurry(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + PEERS_SECONDS)

    def poll(self) -> list[int]:
        """Note in `exits` each child that has ended, and return the others."""
        for pid in self._children.keys() - self.exits.keys():
            self._reap(pid, os.WNOHANG)
        return [pid for pid in self._children if pid not in self.exits]

    @property
    def output(self) -> str:
        return self._log.read_bytes()[-OUTPUT_BYTES:].decode(errors="replace")

    def ending(self, overdue: str = "ran past its time limit") -> str:
        """Why the events stopped. It completes "The process ..."."""
        code = min(self.exits.values(), default=None)
        if code is not None:
            overdue = f"ended with signal {-code}" if code < 0 else f"exited with code {code}"
        return ": ".join([overdue, *self.output.strip().splitlines()[-1:]])

    def end(self) -> None:
        if self._grace:
            _signal_groups(self.poll(), signal.SIGTERM)
            self.allow(self._grace)
            while self.poll() and time.monotonic() < self._deadline:
                time.sleep(0.01)
        alive = self.poll()
        _signal_groups(alive, signal.SIGKILL)
        for pid in alive:
            self._reap(pid, 0)
        end_marked(self.folder.name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _reap(self, pid: int, options: int) -> None:
        ended, status = os.waitpid(pid, options)
        if ended:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)  # what it started may live on in its group
            by_signal = os.WIFSIGNALED(status)
            self.exits[pid] = -os.WTERMSIG(status) if by_signal else os.WEXITSTATUS(status)
            child = self._children[pid]
            if child is not None:
                child.returncode = self.exits[pid]


def tell(folder: Path, **event: object) -> None:
    """From a child, to the supervisor that owns `folder`."""
    with (folder / "events.jsonl").open("ab", buffering=0) as events:  # one write: peers share it
        events.write(f"{json.dumps(event)}\n".encode())


def leave() -> NoReturn:
    """End a child at once: a framework's exit handlers are slow, and some hang."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(0)


def end_marked(mark: str) -> None:
    """Kill every other process that carries this mark. Only Linux can list them."""
    start = f"{MARKS}=".encode()
    for environ in Path("/proc").glob("[0-9]*/environ"):
        pid = int(environ.parent.name)
        with contextlib.suppress(OSError):
            own = (part for part in environ.read_bytes().split(b"\0") if part.startswith(start))
            if pid != os.getpid() and mark.encode() in next(own, b"").split():
                os.kill(pid, signal.SIGKILL)


def _signal_groups(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            kill = os.killpg if os.getpgid(pid) == pid else os.kill  # it may not lead a group yet
            kill(pid, number)
