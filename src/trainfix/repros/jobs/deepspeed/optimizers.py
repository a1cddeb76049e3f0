"""The optimizer and the learning-rate schedule of a job."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator

import torch

from trainfix.repros.jobs.deepspeed.support import avoids_startup_step
from trainfix.repros.jobs.job import Job, Scheduler
from trainfix.repros.kit.reproducer import releases

WARMUP_STEPS, TOTAL_STEPS = 2, 8
INHERITS_RATES = releases("deepspeed", since="0.17.2")  # WarmupLR, when given none
WARMS_LINEARLY = releases("deepspeed", since="0.5.7")  # if asked to


def optimizer_of(model: torch.nn.Module, job: Job) -> torch.optim.Optimizer:
    """Two groups with settings of their own. groups="frozen-first" and the like add an idle one."""
    named = list(model.named_parameters())
    fixed = [weight for name, weight in named if name.startswith("fixed.")]
    weights = [weight for name, weight in named if not name.startswith("fixed.")]
    groups = [
        {"params": weights[0::2], "lr": 0.15, "weight_decay": 0.1 * job.decay},
        {"params": weights[1::2], "lr": 0.08, "weight_decay": 0.0},
    ]
    if job.groups == "one":
        groups = [{**groups[0], "params": weights}]
    elif job.groups == "trainable":
        trainable = [weight for weight in weights if weight.requires_grad]
        groups = [{**groups[0], "params": trainable, "lr": 0.5}]
    elif job.groups not in ("two", "frozen-outside"):
        kind, place = job.groups.split("-")
        idle = {"params": {"empty": [], "frozen": fixed}[kind], "lr": 0.01}
        groups.insert(("first", "middle", "last").index(place), idle)
    fused: dict[str, Any] = {"fused": True} if job.optimizer.startswith("fused") else {}
    if not job.optimizer.endswith("adamw"):
        return torch.optim.SGD(groups, lr=1, momentum=0.5 * (job.optimizer == "momentum"), **fused)
    betas = (0.0, 0.0) if avoids_startup_step(job) else (0.9, 0.999)
    # With the usual eps, Adam would hide a gradient of the wrong size.
    return torch.optim.AdamW(groups, betas=betas, eps=0.1, **fused)


@contextlib.contextmanager
def starting_up(optimizer: torch.optim.Optimizer, job: Job) -> Iterator[None]:
    """Where it must, hold weight decay back while the engine is built."""
    groups = optimizer.param_groups if avoids_startup_step(job) else []
    decays = [(group, group["weight_decay"]) for group in groups]
    for group, _ in decays:
        group["weight_decay"] = 0.0
    yield
    for group, decay in decays:
        group["weight_decay"] = decay


def torch_scheduler(optimizer: torch.optim.Optimizer, groups: int) -> Any:
    """Each of the optimizer's `groups` decays at its own pace."""
    decays = [lambda step, pace=0.9 - 0.1 * number: pace**step for number in range(groups)]
    return torch.optim.lr_scheduler.LambdaLR(optimizer, decays)


def deepspeed_schedule(name: Scheduler, rates: list[float] | None) -> dict[str, Any] | None:
    """The config's entry, if it is one of DeepSpeed's own schedulers."""
    if not name.startswith("Warmup"):
        return None
    params: dict[str, Any] = {"warmup_num_steps": WARMUP_STEPS}
    if WARMS_LINEARLY.covers_installed():
        params.update(warmup_type="linear")
    if name == "WarmupCosineLR":
        params.update(total_num_steps=TOTAL_STEPS, cos_min_ratio=0.0)
    elif not INHERITS_RATES.covers_installed():
        params.update(warmup_max_lr=rates)
    return {"type": name, "params": params}


def plain_scheduler(optimizer: torch.optim.Optimizer, name: Scheduler) -> Any:
    """The same schedule in plain PyTorch. A warm-up is written out as DeepSpeed defines it."""
    if name in ("lambda", "factory"):
        return torch_scheduler(optimizer, len(optimizer.param_groups))

    def share(step: int) -> float:
        count = step - 1  # DeepSpeed's schedulers count from -1
        if name != "none" and count < WARMUP_STEPS:
            if WARMS_LINEARLY.covers_installed():
                return max(count, 0) / WARMUP_STEPS
            return math.log(max(count, 0) + 1, WARMUP_STEPS)
        if name == "WarmupCosineLR":
            return (
                1 + math.cos(math.pi * (step - WARMUP_STEPS) / (TOTAL_STEPS - WARMUP_STEPS))
            ) / 2
        return 1.0

    return torch.optim.lr_scheduler.LambdaLR(optimizer, share)
