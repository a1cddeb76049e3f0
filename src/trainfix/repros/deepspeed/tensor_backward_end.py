"""`loss.backward()` where counting gradient hooks does not find its end."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=1, accumulation=2, offload=True, weights="recomputed", loop="tensor"),
    deepspeed_job(stage=1, contiguous=False, ranks=1, loop="tensor"),
    healthy=deepspeed_job(accumulation=2, loop="tensor"),
)
