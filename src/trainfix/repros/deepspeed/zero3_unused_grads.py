"""ZeRO-3, and layers that some micro-batches skip on every rank."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, accumulation=2, weights="conditional"),
    deepspeed_job(stage=3, accumulation=2, weights="conditional", offload=True, clipping=True),
    deepspeed_job(stage=3, accumulation=2, loop="forwards-first"),
    healthy=deepspeed_job(stage=3, accumulation=2, offload=True),
)
