"""Compare what the data-parallel ranks are doing. Every call here is a collective."""

from __future__ import annotations

import zlib
from typing import Any

from trainfix.patches.deepspeed import _device


def agree(text: str, group: Any) -> bool:
    """Whether every rank passed the same text."""
    import torch

    checksum = zlib.crc32(text.encode())
    extremes = torch.tensor([checksum, -checksum], device=_device.current())
    torch.distributed.all_reduce(extremes, op=torch.distributed.ReduceOp.MAX, group=group)
    most, least = extremes.abs().tolist()
    return bool(most == least)


def highest(marks: list[int], group: Any) -> list[int]:
    """For each position, the highest of the ranks' marks, which are below 256."""
    import torch

    shared = torch.tensor(marks, dtype=torch.uint8, device=_device.current())
    torch.distributed.all_reduce(shared, op=torch.distributed.ReduceOp.MAX, group=group)
    return list(shared.tolist())


def mark_all(count: int, group: Any) -> None:
    """Take part in `highest` with ones, and spare the device the syncs of reading the result."""
    import torch

    ones = torch.ones(count, dtype=torch.uint8, device=_device.current())
    torch.distributed.all_reduce(ones, op=torch.distributed.ReduceOp.MAX, group=group)


def gather(value: Any, group: Any) -> list[Any]:
    import torch

    values = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(values, value, group=group)
    return values
