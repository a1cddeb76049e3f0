"""Shard a model with `fully_shard`, train it, and hold it to one process."""

from __future__ import annotations

import importlib
from typing import Any, Callable, Iterable

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

FSDP2 = "torch.distributed._composable.fsdp"  # newer releases keep this name too
STEPS = 4
# Older releases have no streams for a CPU, or sum there what they should average.
TRAINS_ON_A_CPU = releases("torch", since="2.10")


def prepare() -> None:
    importlib.import_module(FSDP2)
    sgd(models.Net())  # the first optimizer imports the compiler


def case(repro: Reproducer, name: str, ranks: int = 2, **options: Any) -> Any:
    """One that trains, for which some releases need GPUs."""
    gpus = None if TRAINS_ON_A_CPU.covers_installed() else ranks
    return repro.case(name, ranks=ranks, gpus=gpus, **options)


def sgd(model: torch.nn.Module) -> Any:
    return torch.optim.SGD(model.parameters(), lr=0.5, weight_decay=0.1)


def shard(
    rank: Rank,
    modules: Iterable[torch.nn.Module],
    dtype: torch.dtype = torch.float32,
    replicas: int = 1,
    **options: Any,
) -> None:
    """Each in turn, so the root comes last. dtype: what they compute in."""
    from torch.distributed.device_mesh import init_device_mesh

    fsdp = importlib.import_module(FSDP2)
    join_ranks(rank)
    shape = (*[replicas] * (replicas > 1), rank.world_size // replicas)
    names = ("replicate", "shard")[-len(shape) :]
    mesh = init_device_mesh(torch.device(rank.device).type, shape, mesh_dim_names=names)
    cast_to = None if dtype == torch.float32 else dtype
    policy = fsdp.MixedPrecisionPolicy(cast_to, torch.float32, cast_forward_inputs=False)
    for module in modules:
        fsdp.fully_shard(module, mesh=mesh, mp_policy=policy, **options)


def train(
    rank: Rank, model: Any, accumulation: int = 1, after_step: Callable[[], object] = tuple
) -> None:
    optimizer = sgd(model)
    for micro_step in range(STEPS * accumulation):
        is_last = (micro_step + 1) % accumulation == 0
        model.set_requires_gradient_sync(is_last)
        (model(micro_step, rank.number) / accumulation).backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()
            after_step()


def require_plain_weights(
    rank: Rank,
    model: Any,
    plain: torch.nn.Module,
    accumulation: int = 1,
    dtype: torch.dtype = torch.float32,
) -> str:
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    got = {name: weight.full_tensor().detach().cpu() for name, weight in trained.items()}
    start, windows = (
        training.weights_of(plain),
        training.numbered(STEPS, rank.world_size, accumulation),
    )
    want = training.train_plainly(plain, sgd(plain).step, windows, dtype=dtype)
    want = {name: want[name] for name, weight in plain.named_parameters() if weight.requires_grad}
    training.require_same_update(got, want, start, training.TOLERANCES[dtype])
    return training.digest(got)
