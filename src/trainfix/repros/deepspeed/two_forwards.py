"""One loss from the forward calls of two micro-batches, as a siamese model or DPO makes."""

from functools import partial

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STEPS, STOCK, Setup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def train(rank: Rank, setup: Setup, by_engine: range = range(0)) -> str:
    """`by_engine` are the steps that call `engine.backward`."""
    _start.join(rank)
    engine = _engine.start(setup, training.Net)
    for step in range(STEPS):
        loss = (engine(2 * step, rank.number) + engine(2 * step + 1, rank.number)) / 2
        if step in by_engine:
            engine.backward(loss)
        else:
            loss.backward()
        engine.step()
    return _engine.check(
        engine.module, engine.optimizer, setup._replace(accumulation=2), training.Net
    )


repro = Reproducer(_start.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.18.3"))
case("ZeRO-2 with offload")(partial(train, setup=STOCK._replace(offload=True)))
case("ZeRO-3")(partial(train, setup=STOCK._replace(stage=3)))
case("after engine.backward")(partial(train, setup=STOCK._replace(stage=1), by_engine=range(1)))
case("engine.backward", healthy=True)(partial(train, setup=STOCK, by_engine=range(STEPS)))
