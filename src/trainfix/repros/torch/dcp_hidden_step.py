"""Train after asking for a fresh optimizer's state. The reference never asks."""

from __future__ import annotations

import copy
import importlib
from functools import partial
from typing import Any, Iterable

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

STATE_DICT = "torch.distributed.checkpoint.state_dict"
DECAY = {"weight_decay": 0.1}
OPTIMIZERS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("AdamW", "Adamax", "NAdam", "RAdam", "Adadelta", "ASGD"), DECAY),
    **dict.fromkeys(("Adafactor", "Muon"), DECAY),
    "Adam": {**DECAY, "amsgrad": True},
    "RMSprop": {**DECAY, "momentum": 0.9, "centered": True},
    "SGD": {**DECAY, "momentum": 0.9},
    "Rprop": {},
}
HAS_FUSED = releases("torch", since="2.4")  # on the CPU too, and SGD among them


def prepare() -> None:
    importlib.import_module(STATE_DICT)
    torch.optim.SGD(models.Net().parameters(), lr=0.1)  # the first optimizer imports the compiler


def start(name: str, **kernel: bool) -> tuple[models.Net, Any]:
    model = placed(models.Net())
    build = getattr(torch.optim, name)
    return model, build(model.parameters(), lr=0.1, **OPTIMIZERS[name], **kernel)


def train(model: models.Net, optimizer: Any) -> str:
    return training.digest(training.train_plainly(model, optimizer.step, training.numbered(3)))


def state_of(model: models.Net, optimizer: Any) -> Any:
    return importlib.import_module(STATE_DICT).get_state_dict(model, optimizer)


def resumed(name: str, saved: Any, **kernel: bool) -> tuple[models.Net, Any]:
    model, optimizer = start(name, **kernel)
    state_of(model, optimizer)  # the template that a checkpoint is read into
    weights, state = copy.deepcopy(saved)
    importlib.import_module(STATE_DICT).set_state_dict(
        model, optimizer, model_state_dict=weights, optim_state_dict=state
    )
    return model, optimizer


def look_first(rank: Rank, resume: bool, names: Iterable[str] = OPTIMIZERS, **kernel: bool) -> None:
    for name in filter(partial(hasattr, torch.optim), names):
        run = start(name, **kernel)
        saved = state_of(*run)
        got = train(*resumed(name, saved, **kernel) if resume else run)
        require(got == train(*start(name, **kernel)), f"{name} trains to other weights")


repro = Reproducer(prepare)
repro.case("look, then train")(partial(look_first, resume=False))
repro.case("resume from before the first step")(partial(look_first, resume=True))
repro.case("resume fused optimizers from there", when=HAS_FUSED)(
    partial(look_first, resume=True, names=("Adam", "AdamW", "SGD"), fused=True)
)


@repro.case("resume a trained optimizer", healthy=True)
def healthy(rank: Rank) -> str:
    run = start("AdamW")
    train(*run)
    got = train(*resumed("AdamW", state_of(*run)))
    require(got == train(*run), "the resumed run differs")
    return got


@repro.case("state that the script's own hook keeps", healthy=True)
def own_state(rank: Rank) -> str:
    model = placed(models.Net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def keep_an_average(*_: object) -> None:
        for weight in model.parameters():
            optimizer.state[weight].setdefault("average", weight.detach().clone())

    optimizer.register_step_post_hook(keep_an_average)
    state_of(model, optimizer)
    averages = {
        name: optimizer.state[parameter]["average"] for name, parameter in model.named_parameters()
    }
    got = training.digest(averages)
    require(got == training.digest(training.weights_of(model)), "the script's state was reset")
    return got
