"""DeepSpeed's fp16 optimizers driven directly, because an engine refuses fp16 on most CPUs."""

from __future__ import annotations

import inspect
from functools import partial

import torch

from trainfix.repros.deepspeed import _engine, _optimizers, _start
from trainfix.repros.deepspeed._models import Model
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def add_case(repro: Reproducer, wrapper: str, setup: Setup) -> None:
    setup = setup._replace(stage=0, ranks=1, precision="fp16")
    when = None if torch.cuda.is_available() else releases("deepspeed", since="0.14.3")
    repro.case(f"{wrapper}: {setup}", when=when)(partial(_train, wrapper=wrapper, setup=setup))


def _train(rank: Rank, wrapper: str, setup: Setup) -> None:
    deepspeed = _start.join(rank)
    model = Model(setup).to(torch.device("cuda" if torch.cuda.is_available() else "cpu")).half()
    wrap = getattr(deepspeed.runtime.engine, wrapper)
    host = _engine.start(Setup(stage=0))  # they ask an engine about pipelines
    options = {"deepspeed": host} if "deepspeed" in inspect.signature(wrap).parameters else {}
    optimizer = wrap(_optimizers.optimizer_of(model, setup), static_loss_scale=128.0, **options)
    if hasattr(deepspeed.utils.timer, "NoopTimer"):
        optimizer.timers = deepspeed.utils.timer.NoopTimer()  # an engine would supply them
    for step in range(STEPS):
        optimizer.zero_grad()
        optimizer.backward(model(step, rank.number))
        optimizer.step()
    _engine.check(model, optimizer, setup)
