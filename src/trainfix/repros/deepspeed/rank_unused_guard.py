"""Ranks use different layers. It is right to refuse, by name, with the weights untouched."""

from __future__ import annotations

from functools import partial

from trainfix.core.errors import TrainfixError
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank, releases, require

NAMES_PARAMETERS = releases("deepspeed", since="0.4.2")
repro = _engine.reproducer(healthy=Setup(accumulation=2, weights="conditional"))


def refuses(rank: Rank, setup: Setup) -> None:
    _start.join(rank)
    engine = _engine.start(setup)
    try:
        _engine.advance(engine, rank, setup, range(STEPS))
    except TrainfixError as error:
        require("layers.2.weight" in str(error), f"it does not name the layer: {error}")
        require("layers.0.weight" not in str(error), f"it names a layer that all use: {error}")
        require(engine.global_steps == 0, "the optimizer had stepped")
    else:
        _engine.check(engine.module, engine.optimizer, setup)


for one in (Setup(weights="swapped-by-rank"), Setup(ranks=3, weights="reordered-by-rank")):
    repro.case(str(one), ranks=one.ranks, when=able_to_run(one) & NAMES_PARAMETERS)(
        partial(refuses, setup=one)
    )
