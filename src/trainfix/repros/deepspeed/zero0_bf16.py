"""bf16 without ZeRO."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=0, precision="bf16", accumulation=2, decay=False),
    healthy=deepspeed_job(stage=0),
)
