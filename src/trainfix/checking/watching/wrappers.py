"""Which ranks replicate a weight under DDP, FSDP and FSDP2, and which part of it is this rank's."""

from __future__ import annotations

from typing import Any, Mapping

import torch

from trainfix.checking.watching.registry import Registry
from trainfix.checking.watching.sampling import local
from trainfix.checking.watching.weights import ShardView, TrackedWeight, ranks_of

_OWN_EXCHANGE = "a hook of your own exchanges its gradients"
_HALF = (torch.float16, torch.bfloat16)


def place(found: Mapping[str, list[Any]], registry: Registry) -> None:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    groups = torch.distributed.distributed_c10d._pg_group_ranks
    for ddp in found["DistributedDataParallel"]:
        if "reducer" in vars(ddp) and ddp.process_group in groups:
            _place_ddp(ddp, registry, is_local_sgd=bool(found["LocalSGD"]))
    for handle in found["FlatParamHandle"]:
        if handle.process_group in groups and hasattr(handle.flat_param, "_sharded_size"):
            _place_fsdp(handle, registry)
    for group in found["FSDPParamGroup"]:
        for parameter in group.fsdp_params:
            if hasattr(parameter, "_unsharded_param"):
                _place_fsdp2(group, parameter, registry)


def _place_ddp(ddp: Any, registry: Registry, is_local_sgd: bool) -> None:
    replica_ranks, has_hook = (
        ranks_of(ddp.process_group),
        "comm_hook" in ddp._get_ddp_logging_data(),
    )
    for name, leaf in ddp.module.named_parameters():
        weight = registry.track(leaf)
        if name in ddp.parameters_to_ignore:
            weight.may_differ = True
            continue
        weight.replicate_on(replica_ranks, "ddp")
        if is_local_sgd:
            weight.doubt, weight.may_differ = "LocalSGD lets the ranks step alone", True
        elif has_hook:
            weight.doubt, weight.may_differ = _OWN_EXCHANGE, True
        elif ddp._join_config.enable:
            weight.doubt = "under Join, ranks may run out of data"


def _place_fsdp(handle: Any, registry: Registry) -> None:
    """Autograd sees one flat parameter for each wrapped module."""
    flat = handle.flat_param
    weight = registry.track(flat, flat._unpadded_unsharded_size.numel())
    weight.name = f"the flat parameter with {weight.name.rpartition('_flat')[0]}{flat._fqns[0]}"
    is_hybrid = "HYBRID" in handle._sharding_strategy.name
    weight.replicate_on(ranks_of(None if is_hybrid else handle.process_group), "fsdp")
    weight.grad_view, weight.is_rounded = None, handle._reduce_dtype in _HALF
    size = flat._sharded_size.numel()
    start = size * handle.rank if handle.uses_sharded_strategy else 0
    if not handle._use_orig_params:
        registry.views[id(flat)] = [ShardView(weight, flat, start, start + size, 0)]
        return
    for holder, part in zip(flat._params, getattr(flat, "_shard_param_infos", ())):
        first = start + (part.offset_in_shard or 0)
        registry.views[id(holder)] = [
            ShardView(weight, holder, first, first + (part.numel_in_shard or 0), 0)
        ]


def _place_fsdp2(group: Any, parameter: Any, registry: Registry) -> None:
    holder, mesh = parameter.sharded_param, parameter.mesh_info
    weight = registry.track(parameter._unsharded_param)
    weight.name = parameter._param_fqn or weight.name
    weight.module = parameter._module_info.module
    weight.replicate_on(sorted(mesh.mesh.mesh.flatten().tolist()), "fsdp2")
    weight.is_rounded = parameter.reduce_dtype in _HALF
    is_by_rows = getattr(getattr(parameter, "fsdp_placement", None), "dim", 0) == 0
    if weight.may_differ or not is_by_rows or not hasattr(mesh, "shard_mesh_rank"):
        _leave_unmatched(weight, registry.track(holder))
        return
    own = ("gradient_divide_factor", "reduce_scatter_reduce_op", "_all_reduce_hook")
    if any(getattr(group, name, None) is not None for name in own):
        weight.doubt = _OWN_EXCHANGE
    start = parameter.padded_sharded_param_size.numel() * mesh.shard_mesh_rank
    weight.grad_view = ShardView(weight, holder, start, start + local(holder).numel(), 0)
    registry.views[id(holder)] = [weight.grad_view]


def _leave_unmatched(*weights: TrackedWeight) -> None:
    for weight in weights:
        weight.doubt, weight.may_differ = "it is not sharded by rows alone", True
        weight.grad_view = None
