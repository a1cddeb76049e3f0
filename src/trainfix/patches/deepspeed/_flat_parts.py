"""Where some of the model's parameters lie in this rank's flat master weights."""

from __future__ import annotations

from typing import AbstractSet, Any, Iterator

from trainfix.patches.deepspeed._zero import sharers_of, trained_groups


def parts_of(optimizer: Any, master: Any, ids: AbstractSet[int]) -> Iterator[Any]:
    """Views of `master`, and of the working copy, which CPUAdam writes in the same step."""
    if hasattr(optimizer, "fp32_partitioned_groups_flat"):
        return _under_zero_3(optimizer, master, ids)
    return _in_one_partition(optimizer, master, ids)


def _under_zero_3(zero: Any, master: Any, ids: AbstractSet[int]) -> Iterator[Any]:
    for flat, params in zip(zero.fp32_partitioned_groups_flat, zero.fp16_groups):
        start = 0
        for param in params if flat is master else ():
            size = param.ds_tensor.ds_numel
            if id(param) in ids:
                yield master.data[start : start + size]
            start += size


def _in_one_partition(zero: Any, master: Any, ids: AbstractSet[int]) -> Iterator[Any]:
    import torch

    if hasattr(zero, "bf16_groups"):
        masters, groups = zero.fp32_groups_flat_partition, zero.bf16_groups
        partitions = zero.bf16_partitioned_groups
    else:
        masters, groups = zero.single_partition_of_fp32_groups, trained_groups(zero)
        partitions = getattr(zero, "parallel_partitioned_bit16_groups", None)
        partitions = partitions or zero.parallel_partitioned_fp16_groups
    for at, params in enumerate(groups):
        if masters[at] is not master:
            continue
        working = partitions[at][torch.distributed.get_rank(sharers_of(zero, at))]
        for param in (parameter for parameter in params if id(parameter) in ids):
            # By its place in the flat buffer, as a group may be flattened in another order.
            start = param.storage_offset() - working.storage_offset()
            part = slice(max(start, 0), max(start + param.numel(), 0))
            yield master.data[part]
            yield working.data[part]
