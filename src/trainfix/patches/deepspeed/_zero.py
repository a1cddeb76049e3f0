"""Read and steer ZeRO's optimizers alike on every release."""

from __future__ import annotations

from typing import Any, Callable, Sequence, TypeVar

from trainfix.core.declaration import Patch, releases
from trainfix.core.gate import Gate
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, OPTIMIZER_MOVED, ZERO_1_AND_2

_Fix = TypeVar("_Fix", bound=Callable[..., Any])
_HOMES = {
    OLD_ZERO_2: releases("deepspeed", fixed=OPTIMIZER_MOVED),
    ZERO_1_AND_2: releases("deepspeed", since=OPTIMIZER_MOVED),
}


def wrap_optimizer(
    patch: Patch,
    method: str,
    when: Gate | None = None,
    *,
    outside: Sequence[str] = (),
    inside: Sequence[str] = (),
) -> Callable[[_Fix], _Fix]:
    """`patch.wrap` for a method of ZeRO-1 and ZeRO-2's optimizer, under either of its names."""

    def register(fix: _Fix) -> _Fix:
        for home, gate in _HOMES.items():
            there = gate & when if when else gate
            patch.wrap(f"{home}.{method}", when=there, outside=outside, inside=inside)(fix)
        return fix

    return register


def at_boundary(optimizer: Any) -> bool:
    """Whether this is the last micro-batch of a step. The flag became a method in 0.19.5."""
    flag = optimizer.is_gradient_accumulation_boundary
    return bool(flag() if callable(flag) else flag)


def has_peers(optimizer: Any, group: int | None = None) -> bool:
    """Whether other ranks train the model too, or this group of its parameters."""
    import torch

    sharers = optimizer.dp_process_group if group is None else sharers_of(optimizer, group)
    return bool(torch.distributed.get_world_size(sharers) > 1)


def sharers_of(optimizer: Any, group: int) -> Any:
    """The process group that holds the same parameters. For experts it is a smaller one."""
    each = getattr(optimizer, "real_dp_process_group", None)
    return each[group] if each else optimizer.dp_process_group


def trained_groups(optimizer: Any) -> Any:
    """The model's own parameters, by group. The attribute was renamed in 0.5.5."""
    return optimizer.bit16_groups if hasattr(optimizer, "bit16_groups") else optimizer.fp16_groups


def gradient_of(optimizer: Any, param: Any) -> Any:
    """Where ZeRO-1 and ZeRO-2 look for this parameter's gradient."""
    return param.grad_accum if sums_apart(optimizer) else param.grad


def give_zero_gradient(optimizer: Any, param: Any) -> Any:
    """Put zeros where `gradient_of` finds them, and return them."""
    if sums_apart(optimizer):
        param.grad_accum = param.new_zeros(param.shape, dtype=optimizer.gradient_accumulation_dtype)
        return param.grad_accum
    param.grad = param.new_zeros(param.shape)
    if hasattr(optimizer, "use_grad_accum_for_reduction"):  # 0.10.1 reads both
        param.grad_accum = param.grad
    return param.grad


def sums_in_own_buffer(optimizer: Any, group: int) -> bool:
    """From 0.19.8, ZeRO-1 and ZeRO-2 take a path of their own to sum half gradients in float32."""
    uses_buffer = getattr(optimizer, "_use_compact_grad_partition_buffer", None)
    return uses_buffer is not None and bool(uses_buffer(group))


def sums_apart(optimizer: Any) -> bool:
    """Whether ZeRO-1 sums gradients in a wider type, beside `.grad`. 0.10.2 renamed the flag."""
    flag = getattr(optimizer, "use_grad_accum_attribute", None)
    return bool(getattr(optimizer, "use_grad_accum_for_reduction", False) if flag is None else flag)
