"""Average a model with BatchNorm. The reference is that model's own statistics."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer()
case = partial(repro.case, when=releases("torch", since="1.6"))


def averaged(model: torch.nn.Module) -> Any:
    average = torch.optim.swa_utils.AveragedModel(model)
    for step in range(3):
        model(5 + training.batch(step, 0)[0])
        next(model.parameters()).data.add_(1)
        average.update_parameters(model)
    return average


@case("BatchNorm")
def statistics(rank: Rank) -> None:
    model = torch.nn.BatchNorm1d(training.WIDTH)
    average = averaged(model).module
    got, want = (training.digest(dict(one.named_buffers())) for one in (average, model))
    require(got == want, f"the running mean is {average.running_mean}, for {model.running_mean}")
    require(average.weight.tolist() == [3] * training.WIDTH, "the weights are not the average")


@case("a constant buffer", healthy=True)
def healthy(rank: Rank) -> str:
    model = training.Layer(0)
    model.register_buffer("table", torch.arange(3))
    return training.digest(averaged(model).state_dict())
