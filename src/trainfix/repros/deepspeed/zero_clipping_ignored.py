"""Gradients whose norm is above the limit."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(clipping=True),
    deepspeed_job(stage=1, ranks=3, precision="bf16", offload=True, clipping=True),
    healthy=deepspeed_job(),
)
