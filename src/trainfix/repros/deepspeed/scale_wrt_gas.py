"""The caller divides the loss, as accelerate does for transformers' Trainer."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(accumulation=2, loop="trainer"),
    healthy=deepspeed_job(accumulation=2),
)
