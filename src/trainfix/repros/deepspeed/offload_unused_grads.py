"""An offloaded optimizer, and layers that some micro-batches skip on every rank."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(offload=True, accumulation=2, weights="conditional", clipping=True),
    deepspeed_job(stage=1, offload=True, weights="conditional"),
    deepspeed_job(offload=True, accumulation=5, weights="conditional", precision="bf16-fp32-sum"),
    healthy=deepspeed_job(offload=True, accumulation=2),
)
