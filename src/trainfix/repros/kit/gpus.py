"""Which GPUs a case may use, and whether it did."""

from __future__ import annotations

import os
import sys

VISIBLE = "CUDA_VISIBLE_DEVICES"


def count() -> int:
    try:
        import torch
    except ImportError:
        return 0
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def only_the_first(number: int) -> dict[str, str]:
    """The variable that hides the others, which Trainer and Lightning would otherwise take too."""
    visible = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else map(str, range(number))
    return {VISIBLE: ",".join(list(visible)[:number])}


def used() -> str:
    """The name of a GPU on which this process has held a tensor, or nothing."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda._initialized:
        return ""
    held = (index for index in range(count()) if cuda.max_memory_allocated(index))
    return next(map(cuda.get_device_name, held), "")
