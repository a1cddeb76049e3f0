"""What plain PyTorch makes of a set-up, in one process and in float32."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Callable

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _optimizers, _start
from trainfix.repros.deepspeed._models import Model
from trainfix.repros.deepspeed._setup import CLIP_NORM, STEPS, Setup
from trainfix.repros.kit.reproducer import releases

TOLERANCE, FP16_SUM_TOLERANCE, HALF_TOLERANCE = (
    1e-4,
    1e-3,
    0.03,
)  # as a share of each weight's update
ZERO_STEPS_AT_START = releases("deepspeed", fixed="0.13.2")


def require_plain_weights(got: training.Weights, setup: Setup) -> None:
    model = Model(setup)
    start = training.weights_of(model)
    optimizer = _optimizers.optimizer_of(model, setup)
    sharded = setup.stage > 0 or setup.precision.startswith("bf16")
    plain_step = stepping_as_zero_does(optimizer) if sharded else optimizer.step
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
        plain_step()
        scheduler.step()

    loss = partial(model.loss, model)
    want = training.train_plainly(model, step, STEPS, setup.ranks, setup.accumulation, loss)
    exact = FP16_SUM_TOLERANCE if _start.SENDS_FP16.covers_installed() else TOLERANCE
    tolerance = exact if setup.precision == "fp32" else HALF_TOLERANCE
    training.require_same_update(got, want, start, tolerance)


def stepping_as_zero_does(optimizer: torch.optim.Optimizer) -> Callable[[], None]:
    """Older ZeRO creates the optimizer's state by stepping its master weights on zero gradients.

    The model sees the result only with the first real step.
    """
    masters = {}
    if ZERO_STEPS_AT_START.covers_installed():
        weights = [one for group in optimizer.param_groups for one in group["params"]]
        seen = {one: one.data.clone() for one in weights if one.requires_grad}
        for weight in seen:
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
        for weight, value in seen.items():
            masters[weight], weight.data = weight.data, value

    def step() -> None:
        while masters:
            weight, master = masters.popitem()
            weight.data = master
        optimizer.step()

    return step
