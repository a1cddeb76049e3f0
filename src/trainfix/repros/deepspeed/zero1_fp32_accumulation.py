"""Offloaded ZeRO-1 with bf16 weights and float32 accumulation."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=1, offload=True, precision="bf16-fp32-sum", accumulation=2),
    deepspeed_job(stage=1, offload=True, precision="bf16-fp32-sum", overlap=True),
    healthy=deepspeed_job(stage=1, offload=True, precision="bf16"),
)
