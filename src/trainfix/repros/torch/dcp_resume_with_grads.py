"""Resume from a distributed checkpoint after a warm-up pass. The reference never stops."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.torch.dcp_hidden_step import STATE_DICT, prepare, start, state_of, train

repro = Reproducer(prepare)


def warm_up(model: Any) -> None:
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)


def resume(rank: Rank, name: str, warms_up: bool) -> str:
    checkpoints = importlib.import_module("torch.distributed.checkpoint")
    join_ranks(rank)
    unbroken, folder = start(name), rank.scratch / "checkpoint"
    train(*unbroken)
    saved = dict(zip("mo", state_of(*unbroken)))
    checkpoints.save(saved, storage_writer=checkpoints.FileSystemWriter(folder))
    model, optimizer = start(name)
    if warms_up:
        warm_up(model)
    state = dict(zip("mo", state_of(model, optimizer)))
    checkpoints.load(state, storage_reader=checkpoints.FileSystemReader(folder))
    importlib.import_module(STATE_DICT).set_state_dict(
        model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"]
    )
    optimizer.zero_grad()
    got = train(model, optimizer)
    require(got == train(*unbroken), "the resumed run differs")
    return got


repro.case("AdamW")(partial(resume, name="AdamW", warms_up=True))
repro.case("SGD with momentum")(partial(resume, name="SGD", warms_up=True))
repro.case("no warm-up pass", healthy=True)(partial(resume, name="AdamW", warms_up=False))


@repro.case("a look before the first step changes neither the gradients nor the step")
def look(rank: Rank) -> None:
    digests = []
    for looks in (False, True):
        model, optimizer = start("AdamW")
        warm_up(model)
        if looks:
            state_of(model, optimizer)
        optimizer.step()
        digests.append(training.digest(training.weights_of(model)))
    require(digests[0] == digests[1], "the first step differs")
