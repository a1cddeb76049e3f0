"""Stop a DeepSpeed run half way, and hold what is loaded to the run that never stopped."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import torch

from trainfix.core.gate import Gate
from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STEPS, STOCK, Setup
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.refusals import Stranger, require_refused

# With Adam's averages and a schedule, so that every part of a checkpoint counts.
STATEFUL = STOCK._replace(
    ranks=1, optimizer="adamw", groups="one", scheduler="lambda", startup_step=True
)


def add_case(
    repro: Reproducer, name: str, setup: Setup, healthy: bool = False, when: Gate | None = None
) -> None:
    repro.case(name, ranks=setup.ranks, healthy=healthy, when=when)(partial(_resume, setup=setup))


def save_half_way(rank: Rank, setup: Setup, client_state: Any = None) -> Any:
    os.environ.update(CROSS_SIZE="1", CROSS_RANK="0")  # DeepSpeed's launcher sets these
    _start.join(rank)
    engine = _engine.start(setup, training.Net)
    _engine.advance(engine, rank, setup, range(STEPS // 2))
    engine.save_checkpoint(str(rank.scratch), tag="half", client_state=client_state or {})
    return engine


def finish_unbroken(rank: Rank, setup: Setup) -> training.Weights:
    return _second_half(save_half_way(rank, setup), rank, setup)


def finish_resumed(rank: Rank, setup: Setup, tag: str = "half") -> training.Weights:
    engine = _engine.start(setup, training.Net)
    engine.load_checkpoint(str(rank.scratch), tag=tag)
    return _second_half(engine, rank, setup)


def _second_half(engine: Any, rank: Rank, setup: Setup) -> training.Weights:
    _engine.advance(engine, rank, setup, range(STEPS // 2, STEPS))
    return _start.full_weights(engine.module)


def _resume(rank: Rank, setup: Setup) -> str:
    unbroken = training.digest(finish_unbroken(rank, setup))
    require(training.digest(finish_resumed(rank, setup)) == unbroken, "the resumed run differs")
    return unbroken


def refuse_strangers(rank: Rank, setup: Setup = STATEFUL) -> None:
    """A foreign class loads only once the user allows it, and the user's own loads gain nothing."""
    engine = save_half_way(rank, setup, {"extra": Stranger()})
    require_refused(lambda: engine.load_checkpoint(str(rank.scratch)), "Stranger")

    torch.serialization.add_safe_globals([Stranger, type(engine.optimizer.loss_scaler)])
    allowed = set(torch.serialization.get_safe_globals())
    client_state = engine.load_checkpoint(str(rank.scratch))[1]
    require(isinstance(client_state["extra"], Stranger), "the client state was lost")
    require(set(torch.serialization.get_safe_globals()) == allowed, "the user's list changed")
    shard = next(rank.scratch.glob("half/*optim_states.pt"))
    require_refused(lambda: torch.load(shard), "ZeroStageEnum")
