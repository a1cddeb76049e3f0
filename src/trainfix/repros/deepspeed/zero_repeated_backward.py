"""Several backward calls before one step, with no accumulation in the config."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(accumulation=3, loop="repeated"),
    deepspeed_job(stage=1, accumulation=2, loop="forwards-first", weights="conditional"),
    healthy=deepspeed_job(stage=1, accumulation=2),
)
