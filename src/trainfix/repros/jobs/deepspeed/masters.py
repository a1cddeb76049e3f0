"""The float32 weights that DeepSpeed steps in half precision, read alike on every release."""

from __future__ import annotations

from typing import Any, Iterator, Tuple

import torch

from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import require

Pairs = Iterator[Tuple[Any, torch.Tensor]]  # a parameter, and the elements of its master


def master_weights(model: torch.nn.Module, optimizer: Any) -> training.Weights:
    """Whole masters by name, once the model is seen to hold them, rounded. All ranks call it.

    A weight with no master, such as a frozen or a float32 one, stands for itself.
    """
    weights = startup.full_weights(model)
    if not any(weight.dtype in training.HALF_TYPES for weight in weights.values()):
        return weights
    masters = {id(weight): master for weight, master in _pairs(optimizer)}
    for name, weight in model.named_parameters():
        held = weights[name]
        if id(weight) in masters:
            weights[name] = masters[id(weight)].detach().cpu().view(held.shape)
            same = weights[name].to(held.dtype).float().equal(held.float())
            require(same, f"{name} is not its master weight, rounded")
        elif held.dtype in training.HALF_TYPES:
            weights[name] = held.float()
    return weights


def _pairs(optimizer: Any) -> Pairs:
    def first_of(*names: str) -> Any:
        return next((vars(optimizer)[name] for name in names if name in vars(optimizer)), [])

    groups = first_of("bit16_groups", "bf16_groups", "fp16_groups")
    for group, share in zip(groups, first_of("fp32_partitioned_groups_flat")):  # ZeRO-3
        yield from _cut_from_each(group, _on_every_rank(share))
    shares = first_of("single_partition_of_fp32_groups", "fp32_groups_flat_partition")
    for group, share in zip(groups, shares):  # ZeRO-1, ZeRO-2 and BF16_Optimizer
        yield from _cut_from(group, torch.cat(_on_every_rank(share)))
    for group, flat in zip(groups, first_of("fp32_groups_flat")):  # FP16_Optimizer
        yield from _cut_from(group, flat)
    for group, copies in zip(groups, first_of("fp32_groups")):  # FP16_UnfusedOptimizer
        yield from zip(group, copies)


def _cut_from(group: list[Any], flat: torch.Tensor) -> Pairs:
    """Each parameter is a view of a flat buffer that is laid out like its masters' own."""
    for weight in group:
        start = weight.storage_offset()
        yield weight, flat[start : start + weight.numel()]


def _cut_from_each(group: list[Any], shares: list[torch.Tensor]) -> Pairs:
    """Every rank holds an equal piece of every parameter."""
    start = 0
    for weight in group:
        end = start + weight.ds_tensor.numel()
        yield weight, torch.cat([share[start:end] for share in shares])[: weight.ds_numel]
        start = end


def _on_every_rank(share: torch.Tensor) -> list[torch.Tensor]:
    shares: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(shares, share.tolist())
    return [torch.tensor(share, dtype=torch.float32) for share in shares]
