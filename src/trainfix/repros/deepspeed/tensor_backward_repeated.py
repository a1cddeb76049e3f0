"""Two forward calls, then `loss.backward()` for each."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(accumulation=2, loop="tensor-forwards-first"),
    deepspeed_job(stage=3, accumulation=2, loop="tensor-forwards-first"),
    deepspeed_job(stage=1, accumulation=2, loop="tensor-forwards-first"),
    healthy=deepspeed_job(accumulation=2, loop="tensor"),
)
