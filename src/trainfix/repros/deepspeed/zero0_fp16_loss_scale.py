"""fp16 without ZeRO, with a loss scale of 128."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=0, precision="fp16", decay=False, accumulation=2),
    healthy=deepspeed_job(stage=3, precision="fp16"),
)
