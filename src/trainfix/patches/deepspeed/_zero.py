"""Read and steer ZeRO's optimizers alike on every release."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator


def at_boundary(optimizer: Any) -> bool:
    """Whether this is the last micro-batch of a step. The flag became a method in 0.19.5."""
    flag = optimizer.is_gradient_accumulation_boundary
    return bool(flag() if callable(flag) else flag)


@contextlib.contextmanager
def pretending(owner: Any, **attributes: Any) -> Iterator[None]:
    """Send DeepSpeed's own code down another branch, by changing what it tests for a while."""
    real = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in real.items():
            setattr(owner, name, value)


def has_peers(optimizer: Any) -> bool:
    from deepspeed import comm

    return bool(comm.get_world_size(group=optimizer.dp_process_group) > 1)


def give_zero_gradient(optimizer: Any, param: Any) -> Any:
    """Put zeros where ZeRO-1 and ZeRO-2 look for this parameter's gradient, and return them."""
    if getattr(optimizer, "use_grad_accum_attribute", False):
        param.grad_accum = param.new_zeros(param.shape, dtype=optimizer.gradient_accumulation_dtype)
        return param.grad_accum
    param.grad = param.new_zeros(param.shape)
    return param.grad


def sums_in_own_buffer(optimizer: Any, group: int) -> bool:
    """From 0.19.8, ZeRO-1 and ZeRO-2 take a path of their own to sum half gradients in float32."""
    uses_buffer = getattr(optimizer, "_use_compact_grad_partition_buffer", None)
    return uses_buffer is not None and bool(uses_buffer(group))
