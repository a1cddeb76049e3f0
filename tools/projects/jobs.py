"""Run in a project's stack: small Trainer jobs, with DeepSpeed if the project installs it."""

from functools import partial

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _trainer

DEEPSPEED = releases("deepspeed")
repro = Reproducer(
    _trainer.prepare_with_deepspeed if DEEPSPEED.covers_installed() else _trainer.prepare
)

repro.case("train")(_trainer.train)
repro.case("resume")(_trainer.resume)
repro.case("ZeRO-2 train", ranks=2, when=DEEPSPEED)(
    partial(_trainer.train_with_deepspeed, job=STOCK._replace(stage=2, accumulation=2))
)


@repro.case("ZeRO-3 resume", ranks=2, when=DEEPSPEED)
def resume_with_deepspeed(rank: Rank) -> None:
    startup.join(rank)
    _trainer.resume(rank, **_trainer.deepspeed_options(STOCK._replace(stage=3, prefetch="auto")))
