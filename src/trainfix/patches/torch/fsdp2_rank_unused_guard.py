"""What `limits` leaves out.

A collective in a new place, as in the first step, is also compared through the process group's
store before it is sent. A loop with no `torch.optim.Optimizer` has only that comparison, and
optimizers that step inside the backward pass are checked at its end. A rank that is stuck in a
mismatched collective logs the error and exits with 1. HSDP on a part of the ranks, as beside tensor
parallelism, has no group that spans it, and pays two all-reduces. A group that was made outside
`torch.distributed` is not compared.
"""

from __future__ import annotations

import collections
import functools
import inspect
import sys
import weakref
from types import ModuleType
from typing import Any, Iterator

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._rank_guard import guard as shared
from trainfix.patches._rank_guard.difference import GATHERS, REDUCES
from trainfix.patches.torch._library import NEWEST

HOME = "torch.distributed.fsdp._fully_shard._fsdp_param_group"
GROUP = f"{HOME}:FSDPParamGroup"
REMEDY = (
    "shard only the module that chooses between them and set TRAINFIX_TORCH_FSDP2_RANK_UNUSED=1"
)

patch = Patch(
    "torch-fsdp2-rank-unused-guard",
    summary="`fully_shard` mixes up weights or gradients when the ranks use different layers",
    symptoms=[SILENT, CRASH],
    cause="Its collectives carry no names, so nothing notices that one rank sends another layer's "
    "weights or gradients than its peers. If their sizes differ, Gloo aborts and NCCL may hang.",
    fix="Compares what the ranks gather and reduce. If it differs they raise an error that names "
    "the parameters, before the optimizer steps.",
    affects=releases("torch", since="2.6", open_through=NEWEST, untested_since="2.3"),
    meets=rare("fully_shard, ranks on different layers", Trait.RANKS),
    default_since="0.6.0",
    errors=shared.BACKEND_ERRORS,
    unpatched=shared.UNPATCHED,
    limits="It stops such a run, and does not repair it. Each optimizer step on several ranks "
    "pays one all-reduce of eight bytes and one device sync. Ranks that share weights must all "
    "take each step. If they part on routes that all have taken before, and the sizes differ, the "
    "backend may crash before the error is raised.",
    fingerprint=Fingerprint(
        f"{GROUP}.post_backward",
        digests=["1f99bb80f4ab", "815734c0c736", "afdc39ca00a9", "b41df57b410e", "fac2d0da401d"],
    ),
)
guard = shared.Guard(patch)
_built: collections.Counter[tuple[int, ...]] = collections.Counter()  # modules, by sharding ranks
_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_suffixes: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
# The groups that have reduced since the last step, each with its device.
_unchecked: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_mesh_ranks: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
_step_hooks: list[Any] = []


@patch.wrap(f"{GROUP}.__init__", optional=True)
def number_the_module(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    group = getattr(self.mesh_info, "shard_process_group", None)
    if group is not None:
        _built[guard.ranks_of(group)] += 1
        _numbers[self] = _built[guard.ranks_of(group)]


@patch.wrap(f"{GROUP}.lazy_init", optional=True)
def tell_roots_apart(original: Original, self: Any) -> None:
    """Layers that are sharded with no module above them all have the same names."""
    original(self)
    is_root = self in _numbers and not self._module_fqn
    for param in self.fsdp_params:
        _suffixes[param] = f" (sharded module {_numbers[self]})" if is_root else ""


@patch.wrap(f"{HOME}:foreach_all_gather", optional=True)
def note_the_gather(original: Original, fsdp_params: Any, group: Any, *args: Any, **kw: Any) -> Any:
    if _is_traced():
        return original(fsdp_params, group, *args, **kw)
    guard.note(group, (GATHERS, _named(fsdp_params)), REMEDY)
    with guard.naming_the_cause(REMEDY):
        return original(fsdp_params, group, *args, **kw)


@patch.wrap(f"{HOME}:foreach_reduce", optional=True)
def note_the_reduction(original: Original, *args: Any, **kwargs: Any) -> Any:
    if _is_traced():
        return original(*args, **kwargs)
    given = dict(zip(_parameters_of(sys.modules[HOME].foreach_reduce), args), **kwargs)
    replicas = given["all_reduce_group"] if given["all_reduce_grads"] else None
    groups = [group for group in (given["reduce_scatter_group"], replicas) if group is not None]
    groups = [group for group in groups if len(guard.ranks_of(group)) > 1]
    for group in groups:
        guard.note(group, (REDUCES, _named(given["fsdp_params"])), REMEDY)
    if groups:
        _check_at_the_step(groups, given["device"])
    with guard.naming_the_cause(REMEDY):
        return original(*args, **kwargs)


@patch.setup(HOME, optional=True)
def remove_the_step_hook(module: ModuleType) -> Iterator[None]:
    yield
    _unchecked.clear()
    while _step_hooks:
        _step_hooks.pop().remove()


def _check_at_the_step(groups: list[Any], device: Any) -> None:
    import torch
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    is_hsdp, everyone = len(groups) == 2, torch.distributed.get_world_size()
    if is_hsdp and groups[0].size() * groups[1].size() == everyone:
        groups = [torch.distributed.group.WORLD]
    _unchecked.update(dict.fromkeys(groups, device))
    if not _step_hooks:
        hook = torch.compiler.disable(_before_a_step)
        _step_hooks.append(register_optimizer_step_pre_hook(hook))


def _before_a_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    import torch

    if not _unchecked:
        return
    compare = functools.partial(_compare_the_ranks, _ranks_that_step(optimizer))
    if torch._C._current_graph_task_id() == -1:
        compare()
    else:  # an optimizer for each weight, inside backward: the first of these calls does for all
        torch.autograd.Variable._execution_engine.queue_callback(compare)


def _ranks_that_step(optimizer: Any) -> set[int]:
    """Only those that share its weights are known to step too."""
    params = (parameter for group in optimizer.param_groups for parameter in group["params"])
    meshes = {parameter.device_mesh for parameter in params if hasattr(parameter, "device_mesh")}
    for mesh in meshes:
        if mesh not in _mesh_ranks:
            _mesh_ranks[mesh] = mesh.mesh.flatten().tolist()
    return set().union(*(_mesh_ranks[mesh] for mesh in meshes))


def _compare_the_ranks(stepping: set[int]) -> None:
    import torch

    due = [item for item in _unchecked.items() if stepping.issuperset(guard.ranks_of(item[0]))]
    checked: list[set[int]] = []
    for group, device in sorted(due, key=lambda item: -item[0].size()):
        del _unchecked[group]
        if group not in torch.distributed.distributed_c10d._world.pg_map:  # since destroyed
            continue
        ranks = set(guard.ranks_of(group))
        is_captured = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if not is_captured and not any(ranks <= others for others in checked):
            guard.check(group, device, REMEDY)
            checked.append(ranks)


def _is_traced() -> bool:
    import torch

    return bool(torch.compiler.is_dynamo_compiling())


@functools.lru_cache(maxsize=1)
def _parameters_of(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)


def _named(fsdp_params: Any) -> list[str]:
    return [f"{parameter._param_fqn}{_suffixes.get(parameter, '')}" for parameter in fsdp_params]
