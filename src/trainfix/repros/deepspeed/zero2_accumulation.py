"""ZeRO-2 over several micro-batches."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(accumulation=2),
    deepspeed_job(ranks=3, accumulation=5, precision="bf16", clipping=True, weights="conditional"),
    healthy=deepspeed_job(stage=1, accumulation=2),
)
