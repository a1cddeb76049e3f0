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
    highest, lowest = extremes.abs().tolist()
    return bool(highest == lowest)


def gather(value: Any, group: Any) -> list[Any]:
    import torch

    values = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(values, value, group=group)
    return values
