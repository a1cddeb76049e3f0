"""Accumulate gradients over DeepSpeed, with `accumulate` and with Trainer."""

from __future__ import annotations

from functools import partial

from trainfix.repros.accelerate import _loop
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, Wrong, releases
from trainfix.repros.transformers import _trainer

TRAINER_ENTERS_NO_SYNC = releases("transformers", since="4.46.2", fixed="4.47.1")
STEPS_INSIDE_NO_SYNC = releases("accelerate", fixed="1.8")
AFFECTED = releases("accelerate", fixed="1.9") & releases("deepspeed", since="0.16.0")


def prepare() -> None:
    _loop.prepare()
    if TRAINER_ENTERS_NO_SYNC.covers_installed():
        _trainer.prepare()


repro = Reproducer(prepare)
for stage, when in ((1, STEPS_INSIDE_NO_SYNC), (2, None), (3, None)):
    repro.case(f"accumulate, ZeRO-{stage}", ranks=2, when=when)(
        partial(_loop.train, job=STOCK._replace(stage=stage, accumulation=3))
    )
repro.case("Trainer, ZeRO-2", ranks=2, when=TRAINER_ENTERS_NO_SYNC & AFFECTED)(
    partial(_trainer.train_with_deepspeed, job=STOCK._replace(stage=2, accumulation=2))
)


@repro.case("an engine that would not accumulate", ranks=2, healthy=True, when=AFFECTED)
def keep_the_refusal(rank: Rank) -> str:
    accelerator, engine, _ = _loop.start(rank, STOCK._replace(stage=2, accumulation=1))
    try:
        with accelerator.no_sync(engine):
            raise Wrong("no_sync was entered, though the engine steps at every micro-batch")
    except AssertionError as refusal:
        return str(refusal)
