"""DeepSpeed's warm-up schedulers over two groups."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, scheduler="WarmupCosineLR"),
    deepspeed_job(stage=3, scheduler="WarmupLR", groups="one"),
    deepspeed_job(stage=0, scheduler="WarmupLR", groups="one"),
    healthy=deepspeed_job(stage=3, scheduler="lambda"),
)
