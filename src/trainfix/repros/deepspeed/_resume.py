"""Stop a DeepSpeed run half way, and hold what is loaded to the run that never stopped."""

from __future__ import annotations

import os
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Rank, require
from trainfix.repros.refusals import Stranger, require_refused

FIRST_HALF, SECOND_HALF = range(2), range(2, 4)


def new_engine(stage: int, **settings: object) -> Any:
    import deepspeed

    os.environ.update(CROSS_SIZE="1", CROSS_RANK="0")  # DeepSpeed's launcher sets these
    model = training.Net()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    config = {**_custom.config(stage), **settings}
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.7)
    return deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config
    )[0]


def train(engine: Any, rank: Rank, steps: range) -> training.Weights:
    for step in steps:
        engine.backward(engine(step, rank.number))
        engine.step()
    return _start.full_weights(engine.module)


def save_half_way(rank: Rank, stage: int, client_state: Any = None, **settings: object) -> Any:
    _start.join(rank)
    engine = new_engine(stage, **settings)
    train(engine, rank, FIRST_HALF)
    engine.save_checkpoint(str(rank.scratch), tag="half", client_state=client_state or {})
    return engine


def finish(rank: Rank, stage: int, tag: str = "half", **settings: object) -> training.Weights:
    engine = new_engine(stage, **settings)
    engine.load_checkpoint(str(rank.scratch), tag=tag)
    return train(engine, rank, SECOND_HALF)


def resume(rank: Rank, stage: int, **settings: object) -> str:
    unbroken = train(save_half_way(rank, stage, **settings), rank, SECOND_HALF)
    resumed = finish(rank, stage, "half", **settings)
    require(training.digest(resumed) == training.digest(unbroken), "the resumed run differs")
    return training.digest(resumed)


def refuse_strangers(rank: Rank, **settings: object) -> None:
    """A foreign class loads only once the user allows it, and the user's own loads gain nothing."""
    engine = save_half_way(rank, 2, {"extra": Stranger()}, **settings)
    require_refused(lambda: engine.load_checkpoint(str(rank.scratch)), "Stranger")

    torch.serialization.add_safe_globals([Stranger, type(engine.optimizer.loss_scaler)])
    allowed = set(torch.serialization.get_safe_globals())
    client_state = engine.load_checkpoint(str(rank.scratch))[1]
    require(isinstance(client_state["extra"], Stranger), "the client state was lost")
    require(set(torch.serialization.get_safe_globals()) == allowed, "the user's list changed")
    shard = next(rank.scratch.glob("half/*optim_states.pt"))
    require_refused(lambda: torch.load(shard), "ZeroStageEnum")
