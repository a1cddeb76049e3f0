"""Resume ZeRO-3 with a second copy of the weights in each pair of ranks."""

from functools import partial
from typing import Any

import torch

from trainfix.repros.deepspeed import _engine, _optimizers, _start
from trainfix.repros.deepspeed._models import model_of
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def train(rank: Rank, setup: Setup, starts_blank: bool = False) -> str:
    """starts_blank: the resumed job builds its model with other values, even the frozen ones."""
    _start.join(rank)
    engine, done = _new_engine(setup), STEPS // 2 if setup.resume else 0
    if setup.resume:
        _engine.advance(engine, rank, setup, range(done))
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = _new_engine(setup, starts_blank)
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    _engine.advance(engine, rank, setup, range(done, STEPS))
    return _engine.check(engine.module, engine.optimizer, setup)


def _new_engine(setup: Setup, blank: bool = False) -> Any:
    model, config = model_of(setup, None), _engine.config_of(setup)
    for weight in model.parameters() if blank else ():
        torch.nn.init.zeros_(weight)
    config["zero_optimization"]["zero_hpz_partition_size"] = 2
    optimizer = _optimizers.optimizer_of(model, setup)
    with _optimizers.starting_up(optimizer, setup):
        return _start.initialize(model, config, optimizer=optimizer)


FRESH = Setup(stage=3, ranks=2)
RESUMED = FRESH._replace(resume=True)
repro = Reproducer(_start.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.10.0"))
case("a resume")(partial(train, setup=RESUMED))
case("a frozen layer")(partial(train, setup=RESUMED._replace(weights="frozen"), starts_blank=True))
case("no resume", healthy=True)(partial(train, setup=FRESH))
