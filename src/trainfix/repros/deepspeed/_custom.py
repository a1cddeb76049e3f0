"""Train any model that is called like `training.Net`, and hold it to plain PyTorch."""

from __future__ import annotations

from typing import Any, Callable

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _masters, _reference, _start
from trainfix.repros.kit.reproducer import Rank

STEPS = 4


def config(stage: int, accumulation: int = 1, **zero: object) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": training.BATCH_SIZE,
        "gradient_accumulation_steps": accumulation,
        "gradient_clipping": 0.0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": 1000,
            # Persistent weights are gathered in a way that NCCL keeps in order, and gloo does not.
            "stage3_param_persistence_threshold": 0,
            **zero,
        },
    }


def sgd(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD([one for one in model.parameters() if one.requires_grad], lr=0.5)


def check(
    model: torch.nn.Module,
    untrained: torch.nn.Module,
    rank: Rank,
    accumulation: int = 1,
    optimizer: Any = None,
) -> str:
    """In half precision, give the engine's `optimizer`, which holds the master weights."""
    start, step = training.weights_of(untrained), sgd(untrained).step
    types = {weight.dtype for weight in model.parameters()}
    dtype = next((one for one in training.HALF_TYPES if one in types), torch.float32)
    want = training.train_plainly(
        untrained, step, STEPS, rank.world_size, accumulation, None, dtype
    )
    got = _masters.master_weights(model, optimizer)
    training.require_same_update(got, want, start, _reference.tolerance(dtype, sharded=True))
    return training.digest(got)


def train(
    rank: Rank,
    make_model: Callable[[], torch.nn.Module] = training.Net,
    stage: int = 3,
    accumulation: int = 1,
    before_forward: Callable[[Any], object] = lambda engine: None,
    fp16: bool = False,
    zero: dict[str, object] | None = None,
) -> str:
    _start.join(rank)
    model = make_model()
    settings = {**config(stage, accumulation, **(zero or {})), "steps_per_print": 1000}
    if fp16:
        settings["fp16"] = {"enabled": True, "loss_scale": 128}
    engine = _start.initialize(model, settings, optimizer=sgd(model))
    for micro_step in range(STEPS * accumulation):
        before_forward(engine)
        engine.backward(engine(micro_step, rank.number))
        engine.step()
    return check(model, make_model(), rank, accumulation, engine.optimizer)
