"""`loss.backward()` with accumulation, on a loss with a term that a module kept."""

from typing import Any

from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Rank

KEPT = Setup(accumulation=3, loop="tensor", output="side-loss")

repro = _engine.reproducer(
    KEPT, KEPT._replace(stage=3, accumulation=2), healthy=KEPT._replace(output="logits")
)


@repro.case("a script that divides that term itself", ranks=2, healthy=True, when=able_to_run(KEPT))
def divides_the_term(rank: Rank) -> str:
    def divide(model: Any, *_: object) -> None:
        model.side_loss = model.side_loss / KEPT.accumulation

    _start.join(rank)
    engine = _engine.start(KEPT)
    engine.module.register_forward_hook(divide)
    _engine.advance(engine, rank, KEPT, range(STEPS))
    return _engine.check(engine.module, engine.optimizer, KEPT)
