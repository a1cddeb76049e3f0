from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

import torch

from trainfix.repros.kit.launchers import Launch, Launcher, free_port
from trainfix.repros.kit.reproducer import CannotRun
from trainfix.repros.kit.supervisor import Supervisor

# BytePS names its shared memory alike in every worker, so each needs a /dev/shm of its own.
_MOUNT = ["sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"]
_UNSHARES = (["unshare", "--mount"], ["unshare", "--user", "--map-root-user", "--mount"])


class Cluster(Launcher):
    """A scheduler, a server, and workers that each play one machine."""

    def start(self, launch: Launch, children: Supervisor) -> None:
        isolated = _isolation()
        shared = {
            "DMLC_NUM_WORKER": str(launch.ranks),
            "DMLC_NUM_SERVER": "1",
            "DMLC_PS_ROOT_URI": "127.0.0.1",
            "DMLC_PS_ROOT_PORT": str(free_port()),
            "DMLC_NODE_HOST": "127.0.0.1",
            "DMLC_INTERFACE": "lo",
            "BYTEPS_LOCAL_RANK": "0",
            "BYTEPS_LOCAL_SIZE": "1",
            "BYTEPS_SERVER_ENGINE_THREAD": "1",
            "BYTEPS_SOCKET_PATH": "/dev/shm",
        }
        for role in ("scheduler", "server"):
            own = {"DMLC_ROLE": role, "PORT": str(free_port())}
            children.spawn([sys.executable, "-c", "import byteps.server"], {**shared, **own})
        for number in range(launch.ranks):
            own = {"DMLC_ROLE": "worker", "DMLC_WORKER_ID": str(number), "PORT": str(free_port())}
            children.spawn([*isolated, *launch.command], {**shared, **own})

    def rank_number(self) -> int:
        return int(os.environ["DMLC_WORKER_ID"])


def _isolation() -> list[str]:
    for unshare in _UNSHARES:
        try:
            subprocess.run([*unshare, *_MOUNT, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return [*unshare, *_MOUNT]
    raise CannotRun("each BytePS worker needs its own /dev/shm, and `unshare` is refused here")


def prepare() -> None:
    if not torch.cuda.is_available():
        raise CannotRun("BytePS needs a CUDA GPU, and none is visible")


def start() -> Any:
    import byteps.torch as bps

    bps.init()
    return bps
