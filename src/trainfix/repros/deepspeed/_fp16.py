"""DeepSpeed's fp16 optimizers driven directly, because an engine refuses fp16 on most CPUs."""

from __future__ import annotations

import inspect
from functools import partial

import torch

from trainfix.repros.jobs.deepspeed import driver, optimizers, startup
from trainfix.repros.jobs.job import STEPS, Job, deepspeed_job
from trainfix.repros.jobs.models import Model
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def add_case(repro: Reproducer, wrapper: str, job: Job) -> None:
    job = job._replace(stage=0, ranks=1, precision="fp16")
    when = None if torch.cuda.is_available() else releases("deepspeed", since="0.14.3")
    repro.case(f"{wrapper}: {job}", when=when)(partial(_train, wrapper=wrapper, job=job))


def _train(rank: Rank, wrapper: str, job: Job) -> None:
    deepspeed = startup.join(rank)
    model = Model(job).to(torch.device("cuda" if torch.cuda.is_available() else "cpu")).half()
    wrap = getattr(deepspeed.runtime.engine, wrapper)
    host = driver.start(deepspeed_job(stage=0))  # they ask an engine about pipelines
    options = {"deepspeed": host} if "deepspeed" in inspect.signature(wrap).parameters else {}
    optimizer = wrap(optimizers.optimizer_of(model, job), static_loss_scale=128.0, **options)
    if hasattr(deepspeed.utils.timer, "NoopTimer"):
        optimizer.timers = deepspeed.utils.timer.NoopTimer()  # an engine would supply them
    for step in range(STEPS):
        optimizer.zero_grad()
        optimizer.backward(model(step, rank.number))
        optimizer.step()
    driver.check(model, optimizer, job)
