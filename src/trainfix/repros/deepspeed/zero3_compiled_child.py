"""ZeRO-3 on a model in which one layer, or the whole, went through `torch.compile`."""

from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, reference, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def with_a_compiled_layer() -> models.Net:
    model = models.Net()
    model.layers[1] = torch.compile(model.layers[1], backend="eager")
    return model


def compiled_whole() -> Any:
    return torch.compile(models.Net(), backend="eager")


def train(rank: Rank, stage: int, make_model: Callable[[], Any] = with_a_compiled_layer) -> str:
    startup.join(rank)
    job = STOCK._replace(stage=stage)
    engine = driver.start(job, make_model)
    driver.advance(engine, rank, job, range(STEPS))
    weights = startup.full_weights(engine.module)
    got = {name.replace("_orig_mod.", ""): weight for name, weight in weights.items()}
    reference.require_plain_weights(got, job, models.Net)
    return training.digest(got)


repro = Reproducer(startup.prepare)
# On a GPU, torch 2.3 has another crash: see the limits.
OLDEST_TORCH = "2.4" if torch.cuda.is_available() else "2.1"
compiles = releases("deepspeed", since="0.14.1") & releases("torch", since=OLDEST_TORCH)
repro.case("ZeRO-3", ranks=2, when=compiles)(partial(train, stage=3))
whole_is_spared = releases("torch", fixed="2.5").covers_installed()  # it has no weight of its own
repro.case("the whole model", ranks=2, healthy=whole_is_spared, when=compiles)(
    partial(train, stage=3, make_model=compiled_whole)
)
repro.case("ZeRO-2", ranks=2, healthy=True, when=compiles)(partial(train, stage=2))
