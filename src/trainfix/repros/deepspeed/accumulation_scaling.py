"""Accumulation with a model that returns, or keeps, more than its loss."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(accumulation=2, output="tuple"),
    deepspeed_job(stage=3, accumulation=3, output="dict"),
    deepspeed_job(stage=1, accumulation=2, output="side-loss"),
    deepspeed_job(accumulation=2, output="reused-layer", precision="bf16"),
    healthy=deepspeed_job(accumulation=3, output="logits"),
)
