"""A loop that runs a bad batch backward, and throws its gradient away with `zero_grad()`."""

from functools import partial

from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._models import loss_of
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

BAD_BATCH, NAN = 99, float("nan")
ACCUMULATES = releases("deepspeed", fixed="0.17.6") | releases("deepspeed", since="0.18.3")


def drops_a_batch(rank: Rank, setup: Setup, factor: float, by: str) -> str:
    _start.join(rank)
    engine = _engine.start(setup)
    clearer = {"engine": engine, "model": engine.module, "optimizer": engine.optimizer}[by]
    _engine.advance(engine, rank, setup, range(2))
    if setup.loop == "manual":
        engine.set_gradient_accumulation_boundary(False)
    engine.backward(loss_of(engine.module, engine)(BAD_BATCH, rank.number) * factor)
    clearer.zero_grad()
    _engine.advance(engine, rank, setup, range(2, STEPS))
    return _engine.check(engine.module, engine.optimizer, setup)


def clears_by_habit(rank: Rank, setup: Setup) -> str:
    """Before every micro-batch, which ZeRO ignores."""
    return _engine.train(rank, setup, before_forward=lambda engine: engine.zero_grad())


def clears_after_its_own_step(rank: Rank, setup: Setup) -> str:
    """The lines of a plain loop, which do nothing under ZeRO, stand before `engine.step()`."""
    _start.join(rank)
    engine = _engine.start(setup)
    for step in range(STEPS):
        engine.backward(loss_of(engine.module, engine)(step, rank.number))
        engine.optimizer.optimizer.step()
        engine.zero_grad()
        engine.step()
    return _engine.check(engine.module, engine.optimizer, setup)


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

declare = repro.case("zero_grad() out of habit", ranks=2, healthy=True, when=ACCUMULATES)
declare(partial(clears_by_habit, setup=ZERO_2))
declare = repro.case(
    "zero_grad() after a step of the loop's own optimizer",
    ranks=2,
    healthy=True,
    when=releases("torch", since="2.0"),
)
declare(partial(clears_after_its_own_step, setup=Setup()))
