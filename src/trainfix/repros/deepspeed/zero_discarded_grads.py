"""A loop that runs a bad batch backward, and throws its gradient away with `zero_grad()`."""

import itertools
from functools import partial
from typing import Any

from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._models import loss_of
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

BAD_BATCH, NAN = 99, float("nan")
ACCUMULATES = releases("deepspeed", fixed="0.17.6") | releases("deepspeed", since="0.18.3")


def drops_a_batch(rank: Rank, setup: Setup, factor: float, by: str, after: int = 2) -> str:
    _start.join(rank)
    engine = _engine.start(setup)
    clearer = {"engine": engine, "model": engine.module, "optimizer": engine.optimizer}[by]
    _engine.advance(engine, rank, setup, range(after))
    if setup.loop == "manual":
        engine.set_gradient_accumulation_boundary(False)
    engine.backward(loss_of(engine.module, engine)(BAD_BATCH, rank.number) * factor)
    clearer.zero_grad()
    _engine.advance(engine, rank, setup, range(after, STEPS))
    return _engine.check(engine.module, engine.optimizer, setup)


def clears_by_habit(rank: Rank, setup: Setup) -> str:
    """Before every micro-batch, which ZeRO ignores."""
    return _engine.train(rank, setup, before_forward=lambda engine: engine.zero_grad())


def clears_before_each_step(rank: Rank, setup: Setup) -> str:
    """Which does nothing under ZeRO."""
    _start.join(rank)
    engine = _engine.start(setup)
    for step in range(STEPS):
        engine.backward(loss_of(engine.module, engine)(step, rank.number))
        engine.zero_grad()
        engine.step()
    return _engine.check(engine.module, engine.optimizer, setup)


def clears_out_of_step(rank: Rank, setup: Setup) -> str:
    """As a trainer does whose count of micro-batches has drifted from the engine's."""
    calls = itertools.count()

    def clear(engine: Any) -> None:
        if next(calls) in (0, 2, 3, 5):
            engine.module.zero_grad()

    return _engine.train(rank, setup, before_forward=clear)


repro = Reproducer(_start.prepare)
ZERO_2 = _engine.OLD_ZERO2._replace(accumulation=2)
for setup, factor, by in (
    (ZERO_2, 8.0, "optimizer"),
    (Setup(stage=1), NAN, "engine"),
    (Setup(accumulation=2, loop="manual"), NAN, "model"),
    (Setup(accumulation=2, offload=True), 8.0, "engine"),
    (Setup(stage=3, accumulation=2, loop="manual"), NAN, "engine"),
    (Setup(stage=3, accumulation=2, offload=True), 8.0, "model"),
):
    fits = None if setup is ZERO_2 else able_to_run(setup)
    declare = repro.case(f"{setup}: loss * {factor}, {by}.zero_grad()", ranks=2, when=fits)
    declare(partial(drops_a_batch, setup=setup, factor=factor, by=by))

declare = repro.case("the very first batch", ranks=2)
declare(partial(drops_a_batch, setup=ZERO_2, factor=8.0, by="engine", after=0))

declare = repro.case("zero_grad() out of habit", ranks=2, healthy=True, when=ACCUMULATES)
declare(partial(clears_by_habit, setup=ZERO_2))
declare = repro.case("zero_grad() before every engine.step()", ranks=2, healthy=True)
declare(partial(clears_before_each_step, setup=_engine.OLD_ZERO2))
MARKED = Setup(stage=3, accumulation=2, loop="manual")
declare = repro.case("zero_grad() out of step", ranks=2, healthy=True, when=able_to_run(MARKED))
declare(partial(clears_out_of_step, setup=MARKED))
