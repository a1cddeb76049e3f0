"""bf16 weights and float32 accumulation, outside the pipeline engine."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=0, precision="bf16", decay=False),
    deepspeed_job(stage=1, ranks=3, precision="bf16-fp32-sum", accumulation=2, clipping=True),
    healthy=deepspeed_job(stage=0, ranks=1, precision="bf16", decay=False),
)
