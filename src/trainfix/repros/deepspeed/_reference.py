"""What plain PyTorch makes of a set-up, in one process and in float32."""

from __future__ import annotations

import itertools
from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _optimizers, _start
from trainfix.repros.deepspeed._models import Model
from trainfix.repros.deepspeed._setup import CLIP_NORM, STEPS, Setup

TOLERANCE, HALF_TOLERANCE = 1e-4, 0.03  # as a share of each weight's update


def require_plain_weights(got: training.Weights, setup: Setup) -> None:
    model = Model(setup)
    start = training.weights_of(model)
    optimizer = _optimizers.optimizer_of(model, setup)
    if setup.stage:
        _start.start_as_zero_does(optimizer)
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

    loss = partial(model.loss, model)
    want = training.train_plainly(model, step, STEPS, setup.ranks, setup.accumulation, loss)
    tolerance = TOLERANCE if setup.precision == "fp32" else HALF_TOLERANCE
    training.require_same_update(got, want, start, tolerance)
