"""Bring accelerate up in a rank, on the rank's device."""

from __future__ import annotations

import os
from typing import Any

import torch

from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank


def stay_in_one_process() -> None:
    os.environ.pop("LOCAL_RANK", None)  # else accelerate starts a process group


def join(rank: Rank) -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return
    if rank.world_size == 1:
        stay_in_one_process()
    else:
        join_ranks(rank)


def new_accelerator(rank: Rank, **options: Any) -> Any:
    from accelerate import Accelerator

    join(rank)
    return Accelerator(cpu=rank.device == "cpu", **options)
