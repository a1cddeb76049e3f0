"""What plain PyTorch makes of a set-up, in one process and with float32 gradients."""

from __future__ import annotations

import itertools

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _optimizers, _start
from trainfix.repros.deepspeed._models import MakeModel, loss_of, model_of
from trainfix.repros.deepspeed._setup import CLIP_NORM, STEPS, Setup

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def require_plain_weights(got: training.Weights, setup: Setup, make_model: MakeModel) -> None:
    """In half precision, `got` holds the master weights."""
    model = model_of(setup, make_model)
    start = training.weights_of(model)
    training.require_same_update(got, plain_weights(model, setup), start, tolerance(setup))


def dtype_of(setup: Setup) -> torch.dtype:
    return DTYPES[setup.precision.partition("-")[0]]


def tolerance(setup: Setup) -> float:
    """That of the coarsest type that a gradient passes through."""
    sent_in_fp16 = setup.stage > 0 and _start.SENDS_FP16.covers_installed()
    types = [dtype_of(setup), torch.float16] if sent_in_fp16 else [dtype_of(setup)]
    return max(training.TOLERANCES[dtype] for dtype in types)


def plain_weights(model: torch.nn.Module, setup: Setup) -> training.Weights:
    optimizer = _optimizers.optimizer_of(model, setup)
    scheduler = _optimizers.plain_scheduler(optimizer, setup.scheduler)
    steps = itertools.count()

    def step() -> None:
        if next(steps) == 1 and setup.overflow:
            return
        for weight in model.parameters():
            if weight.requires_grad and weight.grad is None:
                weight.grad = torch.zeros_like(weight)  # by design, DeepSpeed skips no weight
        if setup.clipping:
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        scheduler.step()

    return training.train_plainly(
        model, step, STEPS, setup.ranks, setup.accumulation, loss_of(model, model), dtype_of(setup)
    )
