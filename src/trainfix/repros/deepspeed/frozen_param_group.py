"""A group whose parameters are all frozen."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(groups="frozen-first", scheduler="lambda"),
    deepspeed_job(stage=1, groups="frozen-middle", precision="bf16-fp32-sum"),
    deepspeed_job(stage=3, groups="frozen-last"),
    healthy=deepspeed_job(weights="frozen"),
)
