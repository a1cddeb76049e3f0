"""Load only a checkpoint's weights into a new engine, and take a step with momentum."""

from functools import partial
from typing import Any

import torch

from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _reference, _start
from trainfix.repros.deepspeed._setup import STOCK, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def sgd(model: torch.nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


def start(setup: Setup) -> Any:
    model = training.Net()
    return _start.initialize(model, _engine.config_of(setup), optimizer=sgd(model))


def step(engine: Any, rank: Rank) -> training.Weights:
    engine.backward(engine(0, rank.number))
    engine.step()
    return _start.full_weights(engine.module)


def load_and_step(rank: Rank, setup: Setup) -> str:
    _start.join(rank)
    engine = start(setup)
    saved = step(engine, rank)
    engine.save_checkpoint(str(rank.scratch), "first")
    torch.distributed.barrier()
    engine = start(setup)
    engine.load_checkpoint(str(rank.scratch), "first", load_module_only=True)
    got, plain = step(engine, rank), training.Net()
    plain.load_state_dict(saved)
    want = training.train_plainly(plain, sgd(plain).step, 1, rank.world_size)
    training.require_same_update(got, want, saved, _reference.tolerance(setup))
    return training.digest(got)


repro = Reproducer(_start.prepare)


@repro.case(
    "stage=3, into other groups", when=releases("deepspeed", since="0.13.0", fixed="0.19.9")
)
def load_into_other_groups(rank: Rank) -> None:
    """It is right to load each weight by its name, or to refuse."""
    _start.join(rank)
    setup = STOCK._replace(stage=3)
    engine = start(setup)
    saved = step(engine, rank)
    engine.save_checkpoint(str(rank.scratch), "first")
    model = training.Net()
    backwards = torch.optim.SGD(list(model.parameters())[::-1], lr=0.5)
    engine = _start.initialize(model, _engine.config_of(setup), optimizer=backwards)
    try:
        engine.load_checkpoint(str(rank.scratch), "first", load_module_only=True)
    except TrainfixError as error:
        require("parameter groups" in str(error), f"the refusal names another cause: {error}")
    else:
        training.require_close(_start.full_weights(model), saved, tolerance=1e-6)


for stage in (2, 3):
    setup = STOCK._replace(stage=stage)
    when = able_to_run(setup) & releases("deepspeed", since="0.5.5")  # before, it crashes
    repro.case(f"stage={stage}", ranks=2, when=when)(partial(load_and_step, setup=setup))
_engine.add_case(repro, STOCK._replace(stage=2, resume=True), healthy=True)
