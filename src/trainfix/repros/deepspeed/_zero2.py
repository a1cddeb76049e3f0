"""ZeRO-2 in a precision that every release from 0.3.1 on has, with buckets that split the model."""

from __future__ import annotations

from typing import Callable

import torch

from trainfix.repros.deepspeed import _custom
from trainfix.repros.kit.reproducer import Rank

THREE_LAYERS = 200  # a bucket this size leaves the fourth layer for a second one


def train(
    rank: Rank, make_model: Callable[[], torch.nn.Module], accumulation: int = 1, **zero: object
) -> str:
    half = torch.cuda.is_available()  # old ZeRO has only fp16, and the CPU accelerator may not
    zero = {"reduce_bucket_size": THREE_LAYERS, **zero}
    return _custom.train(rank, make_model, 2, accumulation, fp16=half, zero=zero)
