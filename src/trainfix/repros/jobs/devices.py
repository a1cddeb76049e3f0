"""Put a rank on its device: a GPU of its own where each rank can have one, and else the CPU."""

from __future__ import annotations

from typing import TypeVar

import torch

from trainfix.repros.kit.reproducer import Rank

_Movable = TypeVar("_Movable", torch.Tensor, torch.nn.Module)


def placed(value: _Movable) -> _Movable:
    """On the current GPU, where there is one. For a case that has a single rank."""
    return value.cuda() if torch.cuda.is_available() else value


def join_ranks(rank: Rank, backend: str | None = None) -> None:
    """With NCCL on GPUs. Through a file, because a TCP store would listen on every interface."""
    if rank.device != "cpu":
        torch.cuda.set_device(rank.device)
    torch.distributed.init_process_group(
        backend or ("gloo" if rank.device == "cpu" else "nccl"),
        init_method=(rank.scratch / "store").as_uri(),
        rank=rank.number,
        world_size=rank.world_size,
    )
