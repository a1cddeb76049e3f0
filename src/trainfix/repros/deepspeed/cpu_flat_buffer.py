"""Plain ZeRO-2, with gloo doing the gathers."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(device="cpu", stage=2),
    healthy=deepspeed_job(device="cpu", stage=3),
)
