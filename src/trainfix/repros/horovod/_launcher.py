from __future__ import annotations

import os
import shutil
import sys
from typing import Any

import torch

from trainfix.repros.kit.launchers import Launch, Launcher
from trainfix.repros.kit.reproducer import CannotRun
from trainfix.repros.kit.supervisor import Supervisor

# As variables, which each MPI ignores when they are another's.
ON_LOOPBACK = {
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "HOROVOD_GLOO_IFACE": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


class MpiRanks(Launcher):
    """Not horovodrun's Gloo mode: its rendezvous server listens on every interface."""

    def start(self, launch: Launch, children: Supervisor) -> None:
        import horovod.torch as hvd

        if not getattr(hvd, "mpi_built", lambda: True)():
            raise CannotRun("this Horovod was built without MPI")
        folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        mpiexec = shutil.which("mpiexec", path=folders)
        if mpiexec is None:
            raise CannotRun("mpiexec is not on PATH")
        if 0 < torch.cuda.device_count() < launch.ranks:
            hide_gpus = {"CUDA_VISIBLE_DEVICES": ""}  # NCCL lets no two ranks share one
        else:
            hide_gpus = {}
        command = [mpiexec, "-host", "127.0.0.1", "-n", str(launch.ranks), *launch.command]
        children.spawn(command, {**ON_LOOPBACK, **hide_gpus})

    def rank_number(self) -> int:
        return int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])


def prepare() -> None:
    try:
        from horovod.torch import init  # noqa: F401
    except ImportError as error:
        raise CannotRun(f"this Horovod has no working PyTorch support: {error}") from error


def start() -> Any:
    import horovod.torch as hvd

    hvd.init()
    if torch.cuda.is_available():
        torch.cuda.set_device(hvd.local_rank())
    return hvd
