"""Fill a model that was built on the meta device with `load_state_dict(assign=True)`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer()
case = partial(repro.case, when=releases("torch", since="2.1"))


def model_with(*dtypes: torch.dtype) -> models.Net:
    """A net that also holds a frozen table and a frozen scalar of each dtype."""
    model = models.Net()
    for number, dtype in enumerate(dtypes):
        for name, values in ((f"table{number}", [3, 0, 1]), (f"scalar{number}", 1)):
            frozen = torch.nn.Parameter(torch.tensor(values).to(dtype), requires_grad=False)
            model.layers[1].register_parameter(name, frozen)
    placed(model)
    return model


def describe(model: torch.nn.Module) -> list[Any]:
    return [
        (
            name,
            str(parameter.dtype),
            parameter.requires_grad,
            str(parameter.tolist()),
            parameter.data_ptr(),
        )
        for name, parameter in model.named_parameters()
    ]


def assign(rank: Rank, dtypes: tuple[torch.dtype, ...]) -> str:
    source, empty = model_with(*dtypes), model_with(*dtypes).to("meta")
    saved = source.state_dict()
    empty.load_state_dict(saved, assign=True)
    require(describe(empty) == describe(source), "a value, dtype, storage or requires_grad differs")
    require(all(type(value) is torch.Tensor for value in saved.values()), "the state dict changed")
    return training.digest(training.weights_of(empty))


case("integer and bool")(partial(assign, dtypes=(torch.int64, torch.uint8, torch.bool)))
case("frozen floats")(partial(assign, dtypes=(torch.float32, torch.bfloat16, torch.complex64)))
case("nothing frozen", healthy=True)(partial(assign, dtypes=()))


@case("an old checkpoint, with a renamed key and a scalar saved as a vector")
def assign_old_checkpoint(rank: Rank) -> None:
    def rename(state_dict: Any, prefix: str, *_: Any) -> None:
        state_dict[f"{prefix}table0"] = state_dict.pop(f"{prefix}old")

    source, empty = model_with(torch.int32), model_with(torch.int32).to("meta")
    saved = source.state_dict()
    saved["layers.1.old"] = saved.pop("layers.1.table0")
    saved["layers.1.scalar0"] = saved["layers.1.scalar0"].view(1)
    empty.layers[1]._register_load_state_dict_pre_hook(rename)
    empty.load_state_dict(saved, assign=True)
    require(describe(empty) == describe(source), "a value, dtype, storage or requires_grad differs")
