"""Floats narrower than float32, which NumPy either lacks or computes too coarsely in."""

from __future__ import annotations

import sys
from typing import Any


def is_tensor(value: object) -> bool:
    """Imports nothing: a logger's user may have no torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_narrow(value: Any) -> bool:
    """Whether this is a bf16, fp16 or fp8 tensor."""
    return is_tensor(value) and value.is_floating_point() and value.element_size() < 4


def is_half(tensor: Any) -> bool:
    """fp16 is the one narrow type that NumPy has."""
    return str(tensor.dtype) == "torch.float16"


def holds_narrow(value: Any) -> bool:
    """Whether this is a narrow tensor, or a list that starts with one."""
    return is_narrow(value[0] if isinstance(value, (list, tuple)) and value else value)


def widened(value: Any) -> Any:
    """A tensor, or each in a list, as float64 on the host, where a logger needs it anyway."""
    if isinstance(value, (list, tuple)):
        return [widened(item) for item in value]
    return value.detach().cpu().double() if is_tensor(value) else value
