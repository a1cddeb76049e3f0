"""Train a model under ZeRO-2, on releases from 0.3.1 on, and hold it to plain PyTorch."""

from __future__ import annotations

import argparse
import os
from typing import Any, Callable

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _start
from trainfix.repros.kit.reproducer import Rank

STEPS = 4
THREE_LAYERS = 200  # a bucket this size leaves the fourth layer for a second one


class SkipsGradient(torch.autograd.Function):
    """Takes a weight into the graph, and gives it None for a gradient."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return hidden.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


def train(
    rank: Rank, make_model: Callable[[], torch.nn.Module], accumulation: int = 1, **zero: object
) -> str:
    deepspeed = _start.join(rank)
    config = {
        "train_micro_batch_size_per_gpu": training.BATCH_SIZE,
        "gradient_accumulation_steps": accumulation,
        "gradient_clipping": 0.0,
        "steps_per_print": 1000,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": THREE_LAYERS, **zero},
    }
    half = torch.cuda.is_available()  # old ZeRO has only fp16, and the CPU accelerator may not
    if half:
        config["fp16"] = {"enabled": True, "loss_scale": 128}
    model, plain = make_model(), make_model()
    engine = deepspeed.initialize(
        args=argparse.Namespace(local_rank=int(os.environ["LOCAL_RANK"]), deepspeed_config=None),
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
        config_params=config,
    )[0]
    for micro_step in range(STEPS * accumulation):
        engine.backward(engine(micro_step, rank.number))
        engine.step()
    step = torch.optim.SGD(plain.parameters(), lr=0.5).step
    want = training.train_plainly(plain, step, STEPS, rank.world_size, accumulation)
    got = training.weights_of(model)
    training.require_close(got, want, 2e-3 if half else 1e-5)
    return training.digest(got)
