"""Accumulate gradients over DeepSpeed, with `accumulate` and with Trainer."""

from __future__ import annotations

from functools import partial

from trainfix.repros.jobs import accelerate_deepspeed, trainer_deepspeed
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, Wrong, releases

TRAINER_RUNS = releases("accelerate", since="0.26")
TRAINER_ENTERS_NO_SYNC = releases("transformers", since="4.46.2", fixed="4.47.1") & TRAINER_RUNS
STEPS_INSIDE_NO_SYNC = releases("accelerate", fixed="1.8")
AFFECTED = releases("accelerate", fixed="1.9") & releases("deepspeed", since="0.16.0")


def prepare() -> None:
    accelerate_deepspeed.prepare()
    if TRAINER_ENTERS_NO_SYNC.covers_installed():
        trainer_deepspeed.prepare()


repro = Reproducer(prepare)
for stage, when in ((1, STEPS_INSIDE_NO_SYNC), (2, None), (3, None)):
    repro.case(f"accumulate, ZeRO-{stage}", ranks=2, when=when)(
        partial(accelerate_deepspeed.train, job=STOCK._replace(stage=stage, accumulation=3))
    )
trainer_deepspeed.add_case(
    repro,
    "Trainer, ZeRO-2",
    zero_job(ranks=2, accumulation=2),
    when=TRAINER_ENTERS_NO_SYNC & AFFECTED,
)


@repro.case("an engine that would not accumulate", ranks=2, healthy=True, when=AFFECTED)
def keep_the_refusal(rank: Rank) -> str:
    accelerator, engine, _ = accelerate_deepspeed.start(
        rank, STOCK._replace(stage=2, accumulation=1)
    )
    try:
        with accelerator.no_sync(engine):
            raise Wrong("no_sync was entered, though the engine steps at every micro-batch")
    except AssertionError as refusal:
        return str(refusal)
