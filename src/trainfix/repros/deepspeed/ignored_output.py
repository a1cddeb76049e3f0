"""The model returns two halves of a tensor, and the loss uses one."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(output="halves", accumulation=2),
    healthy=deepspeed_job(accumulation=2),
)
