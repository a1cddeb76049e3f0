"""Run in a project's stack: small Trainer jobs, with DeepSpeed if the project installs it."""

from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.trainer import prepare, resume, train
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

DEEPSPEED = releases("deepspeed")
repro = Reproducer(trainer_deepspeed.prepare if DEEPSPEED.covers_installed() else prepare)

repro.case("train")(train)
repro.case("resume")(resume)
trainer_deepspeed.add_case(repro, "ZeRO-2 train", zero_job(ranks=2, accumulation=2), when=DEEPSPEED)


@repro.case("ZeRO-3 resume", ranks=2, when=DEEPSPEED)
def resume_with_deepspeed(rank: Rank) -> str:
    job = zero_job(stage=3, ranks=2, prefetch="auto", optimizer="adamw", scheduler="linear")
    return resume(rank, job, **trainer_deepspeed.join(rank, job))
