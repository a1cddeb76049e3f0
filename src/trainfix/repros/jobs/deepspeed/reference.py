"""What plain PyTorch makes of a job, in one process and with float32 gradients."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import optimizers, startup
from trainfix.repros.jobs.job import CLIP_NORM, STEPS, Job
from trainfix.repros.jobs.models import MakeModel, loss_of, model_of

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def require_plain_weights(got: training.Weights, job: Job, make_model: MakeModel) -> None:
    """In half precision, `got` holds the master weights."""
    model = model_of(job, make_model)
    start = training.weights_of(model)
    training.require_same_update(got, plain_weights(model, job), start, tolerance(job))


def dtype_of(job: Job) -> torch.dtype:
    return DTYPES[job.precision.partition("-")[0]]


def tolerance(job: Job) -> float:
    """That of the coarsest type that a gradient passes through."""
    sent_in_fp16 = job.stage > 0 and startup.SENDS_FP16.covers_installed()
    types = [dtype_of(job), torch.float16] if sent_in_fp16 else [dtype_of(job)]
    return max(training.TOLERANCES[dtype] for dtype in types)


def plain_weights(model: torch.nn.Module, job: Job) -> training.Weights:
    unfused: Any = job.optimizer.replace("fused-", "")
    optimizer = optimizers.optimizer_of(model, job._replace(optimizer=unfused))
    scheduler = optimizers.plain_scheduler(optimizer, job.scheduler)
    clip_norm = CLIP_NORM if job.clipping else None
    step = training.plain_step(optimizer, scheduler, clip_norm, steps_unused=True)
    windows = training.numbered(STEPS, job.ranks, job.accumulation)
    if job.overflow:
        del windows[1]
    loss = loss_of(model, model)
    return training.train_plainly(model, step, windows, lambda batch: loss(*batch), dtype_of(job))
