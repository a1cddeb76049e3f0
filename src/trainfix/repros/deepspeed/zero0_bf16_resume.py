"""bf16 without ZeRO, saved and resumed by a new engine."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=0, precision="bf16", decay=False, resume="step"),
    healthy=deepspeed_job(precision="bf16", resume="step"),
)
