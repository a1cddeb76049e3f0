"""Average a model with BatchNorm. The reference is that model's own statistics."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

LEAVES_BUFFERS = releases("torch", since="1.6", fixed="2.0")  # later ones overwrite the script's
HAS_INFERENCE_MODE = releases("torch", since="1.9")
repro = Reproducer()
case = partial(repro.case, when=releases("torch", since="1.6"))


def batch_norm() -> Any:
    return placed(torch.nn.BatchNorm1d(models.WIDTH))


def with_a_table() -> models.Layer:
    model = models.Layer(0)
    model.register_buffer("table", torch.arange(3))
    placed(model)
    return model


def inputs(step: int) -> torch.Tensor:
    return placed(models.batch(step, 0)[0])


def averaged(model: torch.nn.Module, steps: int = 3, then: Any = None) -> Any:
    average = torch.optim.swa_utils.AveragedModel(model)
    for step in range(steps):
        model(5 + inputs(step))
        next(model.parameters()).data.add_(1)
        average.update_parameters(model)
        if then:
            then(average, model)
    return average


def buffers_of(average: Any) -> str:
    average.state_dict()  # as a script that saves it
    return training.digest(dict(average.module.named_buffers()))


@case("BatchNorm")
def statistics(rank: Rank) -> None:
    for steps in (1, 3):
        model = batch_norm()
        average = averaged(model, steps)
        want = training.digest(dict(model.named_buffers()))
        require(buffers_of(average) == want, "the statistics are not the model's")
    require(average.module.weight.tolist() == [3] * models.WIDTH, "the weights are not averaged")
    resumed = torch.optim.swa_utils.AveragedModel(batch_norm())
    resumed.load_state_dict(average.state_dict())
    model(inputs(3))
    resumed.update_parameters(model)
    want = training.digest(dict(model.named_buffers()))
    require(buffers_of(resumed) == want, "after a resume, the statistics are not the model's")


@case("a constant buffer", healthy=True)
def healthy(rank: Rank) -> str:
    return training.digest(averaged(with_a_table()).state_dict())


@case("`update_bn` between two updates", healthy=True, when=LEAVES_BUFFERS)
def recomputed(rank: Rank) -> str:
    model = batch_norm()
    average = averaged(model)
    torch.optim.swa_utils.update_bn([inputs(7)], average)
    want = buffers_of(average)
    average.update_parameters(model)
    require(buffers_of(average) == want, "what `update_bn` computed is lost")
    return want


@case("the script averages one buffer itself", when=LEAVES_BUFFERS)
def averaged_by_hand(rank: Rank) -> str:
    def by_hand(average: Any, model: Any) -> None:
        average.module.running_mean.data.lerp_(model.running_mean, 0.25)
        want.lerp_(model.running_mean, 0.25)

    want = placed(torch.zeros(models.WIDTH))
    average = averaged(batch_norm(), then=by_hand)
    got = {"mean": average.state_dict()["module.running_mean"]}
    training.require_close(got, {"mean": want}, 0)
    return training.digest(got)


@case("a cache that is made under `inference_mode`", healthy=True, when=HAS_INFERENCE_MODE)
def cached(rank: Rank) -> str:
    def evaluate(average: Any, model: Any) -> None:
        with torch.inference_mode():
            average.module.table = placed(torch.arange(3))

    return training.digest(averaged(with_a_table(), then=evaluate).state_dict())
