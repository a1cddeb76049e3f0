"""Where each of ZeRO's optimizers keeps a step's gradients, once they have left `.grad`."""

from __future__ import annotations

from typing import Any, Iterator

from trainfix.patches.deepspeed import _device
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    sums_apart,
    sums_in_own_buffer,
    trained_groups,
)

ZERO_3_BUFFERS = "_DeepSpeedZeroOptimizer_Stage3__param_id_to_grad_partition"


def forgets_at_zero_grad(optimizer: Any) -> bool:
    """Whether this optimizer's own `zero_grad()` is honoured as it is."""
    if hasattr(optimizer, ZERO_3_BUFFERS):
        return not any(_overflow_flags(optimizer))
    return _is_bf16_optimizer(optimizer)


def keeps_sums(optimizer: Any) -> bool:
    return hasattr(optimizer, "averaged_gradients") or _is_bf16_optimizer(optimizer)


def offloads(optimizer: Any) -> bool:
    return any(getattr(optimizer, flag, False) for flag in ("cpu_offload", "offload_optimizer"))


def running(optimizer: Any) -> list[Any]:
    """The tensors that a further backward pass may be added to."""
    _device.synchronize()  # they are written on other streams
    if _is_bf16_optimizer(optimizer):
        return list(optimizer.fp32_groups_gradients_flat)
    if hasattr(optimizer, ZERO_3_BUFFERS):
        return list(getattr(optimizer, ZERO_3_BUFFERS).values())
    on_host = getattr(optimizer, "accumulated_grads_in_cpu", [])  # by group from 0.20.2
    on_host = on_host.values() if isinstance(on_host, dict) else on_host
    sums = [total for total in on_host if total is not None]
    if sums_apart(optimizer):
        params = (param for group in trained_groups(optimizer) for param in group)
        sums += [param.grad_accum for param in params if param.grad_accum is not None]
    for group, partition in optimizer.averaged_gradients.items():
        if not hasattr(optimizer, "all_grad_tensors") or sums_in_own_buffer(optimizer, group):
            sums += partition or ()
    for total in getattr(optimizer, "all_grad_tensors", {}).values():
        sums += total or ()
    return sums


def handed_over(optimizer: Any) -> Iterator[Any]:
    """The tensors that the step reads. Some are among the running ones too."""
    for partition in getattr(optimizer, "averaged_gradients", {}).values():
        yield from partition or ()
    if offloads(optimizer):
        masters = getattr(optimizer, "single_partition_of_fp32_groups", None)
        for master in masters or optimizer.fp32_partitioned_groups_flat:
            if master.grad is not None:
                yield master.grad


def everything(optimizer: Any) -> list[Any]:
    return [*running(optimizer), *handed_over(optimizer)]


def of_this_step(optimizer: Any) -> list[Any]:
    """Until a step's last pass, what the host was handed is the step before's."""
    is_stale = offloads(optimizer) and not at_boundary(optimizer)
    return running(optimizer) if is_stale else everything(optimizer)


def clear(optimizer: Any) -> None:
    """In place, so that DeepSpeed's books and the other patches' stay true."""
    for total in everything(optimizer):
        total.data.zero_()
    norms = getattr(optimizer, "norm_for_param_grads", {})
    for param_id, norm in norms.items():
        norms[param_id] = norm.new_zeros(norm.shape) if hasattr(norm, "shape") else 0.0
    if hasattr(optimizer, "local_overflow"):
        optimizer.local_overflow = False
    for flag in _overflow_flags(optimizer):
        flag.zero_()
    _device.synchronize()


def are_finite(sums: list[Any]) -> bool:
    if not sums:
        return True
    import torch

    totals = [total.sum(dtype=torch.float32).to(sums[0].device) for total in sums]
    return bool(torch.isfinite(torch.stack(totals)).all())


def _overflow_flags(optimizer: Any) -> list[Any]:
    """Older releases of ZeRO-3 note an overflow as each gradient arrives."""
    names = ("inf_or_nan_tracker", "_DeepSpeedZeroOptimizer_Stage3__inf_or_nan_tracker")
    return [getattr(optimizer, name) for name in names if hasattr(optimizer, name)]


def _is_bf16_optimizer(optimizer: Any) -> bool:
    return hasattr(optimizer, "fp32_groups_gradients_flat")
