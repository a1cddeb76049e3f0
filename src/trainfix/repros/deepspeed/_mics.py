"""MiCS, which shards the weights within each replica and averages over the replicas."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _eager
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, optimizers, reference, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import CannotRun, Rank


def train(rank: Rank, kind: type[models.Net] = models.Net, shards: int = 1) -> str:
    deepspeed = startup.join(rank)
    if not hasattr(deepspeed.zero, "MiCS_Init"):
        raise CannotRun("this release has no MiCS")
    if rank.device == "cpu":
        raise CannotRun("MiCS coalesces its collectives, which needs a GPU a rank")
    _eager.never_compile()
    job = STOCK._replace(stage=3, accumulation=2, ranks=rank.world_size)
    config = driver.config_of(job)
    config["zero_optimization"].update(mics_shard_size=shards, stage3_prefetch_bucket_size=0)
    with deepspeed.zero.MiCS_Init(config_dict_or_path=config):
        model = kind()
    engine = startup.initialize(model, config, optimizer=optimizers.optimizer_of(model, job))
    rank.must_end_within(15)
    driver.advance(engine, rank, job, range(STEPS))
    got = {name: _in_this_replica(weight) for name, weight in model.named_parameters()}
    reference.require_plain_weights(got, job, kind)
    return training.digest(got)


def _in_this_replica(weight: Any) -> torch.Tensor:
    shards = [torch.empty_like(weight.ds_tensor) for _ in range(weight.comm.param_shard_size)]
    torch.distributed.all_gather(shards, weight.ds_tensor, weight.comm.param_shard_group)
    return torch.cat(shards).view(weight.ds_shape).cpu()
