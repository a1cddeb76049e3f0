"""ZeRO-3 on a model in which one layer went through `torch.compile`."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _reference, _start
from trainfix.repros.deepspeed._setup import STEPS, STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def with_a_compiled_layer() -> training.Net:
    model = training.Net()
    model.layers[1] = torch.compile(model.layers[1], backend="eager")
    return model


def train(rank: Rank, stage: int) -> str:
    _start.join(rank)
    setup = STOCK._replace(stage=stage)
    engine = _engine.start(setup, with_a_compiled_layer)
    _engine.advance(engine, rank, setup, range(STEPS))
    weights = _start.full_weights(engine.module)
    got = {name.replace("_orig_mod.", ""): weight for name, weight in weights.items()}
    _reference.require_plain_weights(got, setup, training.Net)
    return training.digest(got)


repro = Reproducer(_start.prepare)
compiles = releases("deepspeed", since="0.14.1") & releases("torch", since="2.1")
repro.case("ZeRO-3", ranks=2, when=compiles)(partial(train, stage=3))
repro.case("ZeRO-2", ranks=2, healthy=True, when=compiles)(partial(train, stage=2))
