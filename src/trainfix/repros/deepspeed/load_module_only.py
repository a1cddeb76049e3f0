"""Load only a checkpoint's weights into a new engine, and take a step with momentum."""

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _reference, _start
from trainfix.repros.deepspeed._setup import STOCK, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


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
for stage in (2, 3, 0):
    setup = STOCK._replace(stage=stage)
    when = able_to_run(setup) & releases("deepspeed", since="0.5.3")
    declare = repro.case(f"stage={stage}", ranks=2, healthy=not stage, when=when)
    declare(partial(load_and_step, setup=setup))
