"""ZeRO-3 with an all-frozen group before others."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, groups="frozen-first"),
    deepspeed_job(
        stage=3, groups="frozen-middle", optimizer="adamw", scheduler="lambda", offload=True
    ),
    healthy=deepspeed_job(stage=3, groups="frozen-last"),
)
