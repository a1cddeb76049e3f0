"""ZeRO-3 with a parameter that has no elements."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, weights="zero-size", accumulation=2),
    healthy=deepspeed_job(stage=3),
)
