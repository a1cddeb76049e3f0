"""The device that DeepSpeed trains on. Until it had accelerators, that was always CUDA."""

from __future__ import annotations

import sys
from typing import Any


def current() -> Any:
    import torch

    accelerator = _accelerator()
    return accelerator.current_device_name() if accelerator else torch.cuda.current_device()


def synchronize() -> None:
    import torch

    (_accelerator() or torch.cuda).synchronize()


def _accelerator() -> Any:
    getter = getattr(sys.modules.get("deepspeed.accelerator"), "get_accelerator", None)
    return getter and getter()
