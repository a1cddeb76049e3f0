"""A step's first micro-batch goes through the engine, divided, and the others do not."""

from functools import partial

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, deepspeed_job
from trainfix.repros.jobs.models import loss_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

JOB, TOKENS = deepspeed_job(accumulation=3), 8  # in each micro-batch
STICKS = releases("deepspeed", since="0.18.4", fixed="0.19.6")


def mixes_the_calls(rank: Rank, divides: bool, by_tokens: bool = False) -> str:
    startup.join(rank)
    engine, count = driver.start(JOB), JOB.accumulation
    for micro_step in range(STEPS * count):
        loss = loss_of(engine.module, engine)(micro_step, rank.number)
        share = loss * TOKENS / (TOKENS * count) if by_tokens else loss / count
        if micro_step % count == 0:
            engine.backward(share, scale_wrt_gas=False)
        else:
            engine.scale(share if divides else loss).backward()
        engine.step()
    return driver.check(engine.module, engine.optimizer, JOB)


repro = Reproducer(startup.prepare)
repro.case("loss.backward()", ranks=2, when=releases("deepspeed", since="0.18.4"))(
    partial(mixes_the_calls, divides=False)
)
repro.case("a script that divides the loss itself", ranks=2, healthy=True, when=STICKS)(
    partial(mixes_the_calls, divides=True)
)
repro.case("a script that weighs each loss by its tokens", ranks=2, healthy=True, when=STICKS)(
    partial(mixes_the_calls, divides=True, by_tokens=True)
)
