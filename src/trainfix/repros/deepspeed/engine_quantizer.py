"""The config names an optimizer and a scheduler, and the caller passes no parameters."""

from __future__ import annotations

import argparse
import json
import os
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, masters, startup
from trainfix.repros.jobs.job import STEPS, STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(startup.prepare)

TAKES_NO_PARAMETERS = releases("deepspeed", since="0.3.10")  # before, it says that it needs them
HAS_ZERO_3 = releases("deepspeed", since="0.4.0")  # one that runs a model this small
ZERO3 = STOCK._replace(stage=3, precision="fp16", bucket=200, prefetch=50)
ZERO2 = ZERO3._replace(stage=2)
# With no averages and no decay, the step that older ZeRO takes at start-up changes nothing.
# The betas are not 0.0, which DeepSpeed reads from a file as an int, and torch 2.6 then refuses.
ADAM = {"lr": 0.01, "betas": [1e-9, 1e-9], "eps": 0.1, "weight_decay": 0.0}
# Before 0.3.12 the name is looked up in torch.optim, and the option is not known.
IN_TORCH = {"torch_adam": True} if releases("deepspeed", since="0.3.12").covers_installed() else {}
# The warm-up starts at ADAM's own rate, so deepspeed-warmup-first-step does not come into it. It
# ends far from there, so a missing scheduler shows in the weights.
RATES = [0.01, 0.01, 0.1, 0.1]


def config_for(job: Job) -> dict[str, Any]:
    rates = {"warmup_min_lr": RATES[0], "warmup_max_lr": RATES[-1]}
    return {
        **driver.config_of(job),
        "fp16": {"enabled": True, "initial_scale_power": 32},  # the first steps overflow
        "optimizer": {"type": "AdamW", "params": {**ADAM, **IN_TORCH}},
        "scheduler": {"type": "WarmupLR", "params": {**rates, "warmup_num_steps": 2}},
    }


def train(rank: Rank, job: Job, config_in_args: bool = False, explicit: bool = False) -> str:
    deepspeed = startup.join(rank)
    model = models.Net()
    options: dict[str, Any] = {"model_parameters": list(model.parameters())} if explicit else {}
    if config_in_args:
        path = rank.scratch / f"config-{rank.number}.json"
        path.write_text(json.dumps(config_for(job)))
        local_rank = int(os.environ["LOCAL_RANK"])
        args = argparse.Namespace(deepspeed_config=str(path), local_rank=local_rank)
        engine = deepspeed.initialize(args=args, model=model, **options)[0]
    else:
        engine = startup.initialize(model, config_for(job), **options)
    while engine.global_steps - engine.skipped_steps < STEPS:
        require(engine.skipped_steps < 40, "every step is skipped for overflow")
        engine.backward(engine(engine.global_steps - engine.skipped_steps, rank.number))
        engine.step()
    got = masters.master_weights(model, engine.optimizer)
    want, start = plain_weights(job.ranks), training.weights_of(models.Net())
    training.require_same_update(got, want, start, training.TOLERANCES[torch.float16])
    return training.digest(got)


def plain_weights(world_size: int) -> training.Weights:
    model = models.Net()
    optimizer = torch.optim.AdamW(model.parameters(), **ADAM)
    rates = iter(RATES)

    def step() -> None:
        optimizer.param_groups[0]["lr"] = next(rates)
        optimizer.step()

    return training.train_plainly(
        model, step, training.numbered(STEPS, world_size), dtype=torch.float16
    )


repro.case("ZeRO-3", ranks=2, when=HAS_ZERO_3)(partial(train, job=ZERO3))
repro.case("ZeRO-2, with the config's path in args", ranks=2, when=TAKES_NO_PARAMETERS)(
    partial(train, job=ZERO2, config_in_args=True)
)
repro.case("model_parameters is passed", ranks=2, healthy=True)(
    partial(train, job=ZERO3 if HAS_ZERO_3.covers_installed() else ZERO2, explicit=True)
)


@repro.case(
    "ZeRO-3 inference, with no optimizer in the config",
    healthy=True,
    when=releases("deepspeed", since="0.5.7"),
)
def infer(rank: Rank) -> float:
    config = config_for(ZERO3._replace(ranks=1))
    del config["optimizer"], config["scheduler"]
    engine = startup.join(rank).initialize(model=models.Net(), config=config)[0]
    require(engine.basic_optimizer is None, "an optimizer was built for inference")
    with torch.no_grad():
        loss = float(engine(0, 0))
    require(abs(loss - float(models.Net()(0, 0))) < 1e-4, "the loss differs from plain PyTorch's")
    return loss
