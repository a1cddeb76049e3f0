"""The config names an optimizer and a scheduler, and the caller passes no parameters."""

from __future__ import annotations

import argparse
import json
import os
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _reference, _start
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(_start.prepare)

TAKES_NO_PARAMETERS = releases("deepspeed", since="0.3.10")  # before, it says that it needs them
HAS_ZERO_3 = releases("deepspeed", since="0.4.0")  # one that runs a model this small
STEPS = 4
ADAM = {"lr": 0.001, "betas": [0.8, 0.999], "eps": 1e-3, "weight_decay": 0.01}
# Before 0.3.12 the name is looked up in torch.optim, and the option is not known.
IN_TORCH = {"torch_adam": True} if releases("deepspeed", since="0.3.12").covers_installed() else {}
SCHEDULED_RATE = 0.02  # far from ADAM's, so that a missing scheduler shows in the weights


def config_for(stage: int) -> dict[str, Any]:
    rates = {"warmup_min_lr": SCHEDULED_RATE, "warmup_max_lr": SCHEDULED_RATE}
    return {
        "train_micro_batch_size_per_gpu": training.BATCH_SIZE,
        "steps_per_print": 1000,
        "gradient_clipping": 0.0,
        "zero_allow_untested_optimizer": True,
        "fp16": {"enabled": True, "initial_scale_power": 32},  # the first steps overflow
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": 200,
            "stage3_prefetch_bucket_size": 50,
            "stage3_param_persistence_threshold": 10,
        },
        "optimizer": {"type": "AdamW", "params": {**ADAM, **IN_TORCH}},
        "scheduler": {"type": "WarmupLR", "params": {**rates, "warmup_num_steps": 2}},
    }


def train(rank: Rank, stage: int, config_in_args: bool = False, explicit: bool = False) -> str:
    deepspeed = _start.join(rank)
    model = training.Net()
    options: dict[str, Any] = {"model_parameters": list(model.parameters())} if explicit else {}
    if config_in_args:
        path = rank.scratch / f"config-{rank.number}.json"
        path.write_text(json.dumps(config_for(stage)))
        local_rank = int(os.environ["LOCAL_RANK"])
        args = argparse.Namespace(deepspeed_config=str(path), local_rank=local_rank)
        engine = deepspeed.initialize(args=args, model=model, **options)[0]
    else:
        engine = _start.initialize(model, config_for(stage), **options)
    # See deepspeed-warmup-first-step. With the bug there is no optimizer: let DeepSpeed fail.
    groups = getattr(engine.optimizer, "param_groups", None) or [{}]
    first_rate = groups[0].get("lr", 0.0)
    while engine.global_steps - engine.skipped_steps < STEPS:
        require(engine.skipped_steps < 40, "every step is skipped for overflow")
        engine.backward(engine(engine.global_steps - engine.skipped_steps, rank.number))
        engine.step()
    got = _start.full_weights(model)
    training.require_close(got, plain_weights(rank.world_size, first_rate), 2e-3)
    return training.digest(got)


def plain_weights(world_size: int, first_rate: float) -> training.Weights:
    model = training.Net()
    optimizer = torch.optim.AdamW(model.parameters(), **ADAM)
    plain_step = _reference.stepping_as_zero_does(optimizer)
    optimizer.param_groups[0]["lr"] = first_rate

    def step() -> None:
        plain_step()
        optimizer.param_groups[0]["lr"] = SCHEDULED_RATE

    return training.train_plainly(model, step, STEPS, world_size)


repro.case("ZeRO-3", ranks=2, when=HAS_ZERO_3)(partial(train, stage=3))
repro.case("ZeRO-2, with the config's path in args", ranks=2, when=TAKES_NO_PARAMETERS)(
    partial(train, stage=2, config_in_args=True)
)
repro.case("model_parameters is passed", ranks=2, healthy=True)(
    partial(train, stage=3 if HAS_ZERO_3.covers_installed() else 2, explicit=True)
)


@repro.case(
    "ZeRO-3 inference, with no optimizer in the config",
    healthy=True,
    when=releases("deepspeed", since="0.5.7"),
)
def infer(rank: Rank) -> float:
    config = config_for(stage=3)
    del config["optimizer"], config["scheduler"]
    engine = _start.join(rank).initialize(model=training.Net(), config=config)[0]
    require(engine.basic_optimizer is None, "an optimizer was built for inference")
    with torch.no_grad():
        loss = float(engine(0, 0))
    require(abs(loss - float(training.Net()(0, 0))) < 1e-4, "the loss differs from plain PyTorch's")
    return loss
