"""Offloaded ZeRO-1 with float32 accumulation, and two backward calls in a row."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(
        stage=1, offload=True, precision="bf16-fp32-sum", accumulation=2, loop="forwards-first"
    ),
    healthy=deepspeed_job(stage=1, offload=True, precision="bf16-fp32-sum", accumulation=2),
)
