"""ZeRO-3 with a second copy of the weights in each pair of ranks (hpZ), held to plain PyTorch."""

from __future__ import annotations

from typing import Any

from tools.grid.pairwise import Choices
from trainfix.repros.deepspeed import _engine, _optimizers, _start
from trainfix.repros.deepspeed._models import model_of
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.kit.reproducer import Rank

CHOICES: Choices = {
    "stage": (3,),
    "ranks": (4,),
    "accumulation": (1, 2),
    "weights": ("plain", "frozen"),
    "resume": (False, True),
}


def train(setup: Setup, rank: Rank) -> str:
    _start.join(rank)
    engine, done = _new_engine(setup), STEPS // 2 if setup.resume else 0
    if setup.resume:
        _engine.advance(engine, rank, setup, range(done))
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = _new_engine(setup)
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    _engine.advance(engine, rank, setup, range(done, STEPS))
    return _engine.check(engine.module, engine.optimizer, setup)


def _new_engine(setup: Setup) -> Any:
    model, config = model_of(setup, None), _engine.config_of(setup)
    config["zero_optimization"]["zero_hpz_partition_size"] = 2
    optimizer = _optimizers.optimizer_of(model, setup)
    with _optimizers.starting_up(optimizer, setup):
        return _start.initialize(model, config, optimizer=optimizer)
