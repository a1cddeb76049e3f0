"""A model with a table of frequencies, which half precision cannot hold."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK, Precision
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

FREQUENCIES = torch.logspace(0, -4, 16)


def with_frequencies() -> models.Net:
    model = models.Net()
    model.register_buffer("frequencies", FREQUENCIES.clone())
    return model


def start(rank: Rank, precision: Precision) -> str:
    startup.join(rank)
    engine = driver.start(STOCK._replace(stage=0, ranks=1, precision=precision), with_frequencies)
    held = engine.module.frequencies.cpu()
    require(held.float().equal(FREQUENCIES), f"the frequencies were rounded to {held.dtype}")
    return training.digest({"frequencies": held})


def start_lazily(rank: Rank) -> bool:
    def with_lazy_buffer() -> models.Net:
        model = models.Net()
        model.register_buffer("lazy", torch.nn.parameter.UninitializedBuffer())
        return model

    startup.join(rank)
    engine = driver.start(STOCK._replace(stage=0, ranks=1), with_lazy_buffer)
    return isinstance(engine.module.lazy, torch.nn.parameter.UninitializedBuffer)


repro = Reproducer(startup.prepare)
repro.case("bf16", when=releases("deepspeed", since="0.7.6"))(partial(start, precision="bf16"))
if torch.cuda.is_available():
    repro.case("fp16")(partial(start, precision="fp16"))
repro.case("float32", healthy=True)(partial(start, precision="fp32"))
repro.case("a lazy buffer", healthy=True, when=releases("torch", since="1.9"))(start_lazily)
