"""How the ranks of a case are started."""

from __future__ import annotations

import os
import socket
import sys
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from trainfix.repros.kit.supervisor import Supervisor


class Launch(NamedTuple):
    ranks: int
    scratch: Path
    command: Sequence[str]  # runs one rank in a new interpreter
    in_fork: Callable[[], None]  # runs one rank in a fork of this process


class Launcher:
    def start(self, launch: Launch, children: Supervisor) -> None:
        raise NotImplementedError

    def rank_number(self) -> int:
        """Called in a rank."""
        return int(os.environ["RANK"])


class TorchRanks(Launcher):
    """Ranks with the variables that torchrun sets."""

    def start(self, launch: Launch, children: Supervisor) -> None:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        shared.update(
            dict.fromkeys(("WORLD_SIZE", "LOCAL_SIZE", "LOCAL_WORLD_SIZE"), str(launch.ranks))
        )
        for number in range(launch.ranks):
            env = {**shared, "RANK": str(number), "LOCAL_RANK": str(number)}
            if _can_fork():
                children.fork(launch.in_fork, env)
            else:
                children.spawn(launch.command, env)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _can_fork() -> bool:
    """A fork saves seconds of imports, but CUDA does not survive one."""
    torch = sys.modules.get("torch")
    return torch is None or torch.version.cuda is None or not torch.cuda.is_available()
