"""ZeRO-3 prefetches a layer that is then skipped."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, accumulation=5, weights="conditional"),
    healthy=deepspeed_job(stage=3, accumulation=2),
)
