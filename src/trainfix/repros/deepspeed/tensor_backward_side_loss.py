"""`loss.backward()` with accumulation, on a loss with a term that a module kept."""

from typing import Any

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import STEPS, deepspeed_job
from trainfix.repros.kit.reproducer import Rank

KEPT = deepspeed_job(accumulation=3, loop="tensor", output="side-loss")

repro = driver.reproducer(
    KEPT, KEPT._replace(stage=3, accumulation=2), healthy=KEPT._replace(output="logits")
)


@repro.case("a script that divides that term itself", ranks=2, healthy=True, when=able_to_run(KEPT))
def divides_the_term(rank: Rank) -> str:
    def divide(model: Any, *_: object) -> None:
        model.side_loss = model.side_loss / KEPT.accumulation

    startup.join(rank)
    engine = driver.start(KEPT)
    engine.module.register_forward_hook(divide)
    driver.advance(engine, rank, KEPT, range(STEPS))
    return driver.check(engine.module, engine.optimizer, KEPT)
