"""ZeRO-1 with bf16 weights and float32 accumulation."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=1, precision="bf16-fp32-sum"),
    deepspeed_job(stage=1, ranks=3, precision="bf16-fp32-sum", accumulation=2),
    healthy=deepspeed_job(stage=1, ranks=1, precision="bf16-fp32-sum"),
)
