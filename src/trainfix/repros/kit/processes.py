"""Start child processes, and end every one of them and of their descendants."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Callable, Mapping, Sequence

# Inherited by all that a run starts, so that those that leave its process group are found too.
MARK = "REPRO_RUN"


class Children:
    """The processes of one case. Each leads a process group, and all write to one log."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._started: list[int] = []
        self._popens: list[subprocess.Popen[bytes]] = []
        self.exits: dict[int, int] = {}

    def spawn(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        with self._log.open("ab") as log:
            child = subprocess.Popen(
                command,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._popens.append(child)
        self._started.append(child.pid)

    def fork(self, body: Callable[[], object], env: Mapping[str, str]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.environ.update(env)
                log = os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
                os.dup2(log, 1)
                os.dup2(log, 2)
                body()
            finally:
                os._exit(1)
        self._started.append(pid)

    def poll(self) -> None:
        """Note in `exits` each child that has ended: its exit code, or minus its signal."""
        for pid in set(self._started) - set(self.exits):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                by_signal = os.WIFSIGNALED(status)
                self.exits[pid] = -os.WTERMSIG(status) if by_signal else os.WEXITSTATUS(status)

    def end(self) -> None:
        for pid in set(self._started) - set(self.exits):
            for kill in (os.killpg, os.kill):  # it may not lead a group yet
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        for child in self._popens:
            child.returncode = self.exits.get(child.pid, -signal.SIGKILL)
        end_marked(os.environ[MARK])


def end_marked(mark: str) -> None:
    """Kill every other process that carries this run's mark. Only Linux can list them."""
    entry = f"{MARK}={mark}".encode()
    for environ in Path("/proc").glob("[0-9]*/environ"):
        pid = int(environ.parent.name)
        with contextlib.suppress(OSError):
            if pid != os.getpid() and entry in environ.read_bytes().split(b"\0"):
                os.kill(pid, signal.SIGKILL)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
