"""`loss.backward()` with accumulation, on a model that returns its loss and more."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(accumulation=2, loop="tensor", output="tuple"),
    deepspeed_job(stage=3, accumulation=3, loop="tensor", output="dict"),
    healthy=deepspeed_job(accumulation=3, loop="tensor", output="logits"),
)
