"""Overlapped ZeRO-1, and layers that a step's last micro-batch skips on every rank."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=1, overlap=True, accumulation=5, weights="conditional"),
    healthy=deepspeed_job(stage=1, overlap=True, accumulation=2),
)
