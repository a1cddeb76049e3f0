"""Ranks use different layers. It is right to refuse, by name, with the weights untouched."""

from __future__ import annotations

from functools import partial

from trainfix.repros import routing
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._models import MakeModel
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.routing import ONE, OTHER

NAMES_PARAMETERS = releases("deepspeed", since="0.4.2")
repro = _engine.reproducer(healthy=Setup(accumulation=2, weights="conditional"))


def refuses(
    rank: Rank, setup: Setup, make_model: MakeModel = None, sound_steps: int = 0
) -> str | None:
    _start.join(rank)
    engine = _engine.start(setup, make_model)
    rank.must_end_within(40)
    train = partial(_engine.advance, engine, rank, setup, range(STEPS))
    if routing.is_refused(train, lambda: engine.global_steps, sound_steps):
        return None
    return _engine.check(engine.module, engine.optimizer, setup, make_model)


for stopped in (
    Setup(weights="swapped-by-rank"),
    Setup(weights="reordered-by-rank"),
    Setup(stage=3, weights="swapped-by-rank"),
):
    repro.case(str(stopped), ranks=stopped.ranks, when=able_to_run(stopped) & NAMES_PARAMETERS)(
        partial(refuses, setup=stopped)
    )
# The oldest releases send pieces that differ in size here, so gloo aborts first: see the limits.
SAME_SIZES = releases("deepspeed", since="0.14.4")
repro.case("they part where all have gone both ways", ranks=2, when=SAME_SIZES)(
    partial(
        refuses,
        setup=Setup(groups="one"),
        make_model=partial(routing.Routed, [ONE, OTHER, ONE], ONE, OTHER),
        sound_steps=3,
    )
)
