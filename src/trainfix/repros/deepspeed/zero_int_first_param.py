"""The first parameter, of the model and of the optimizer, is a frozen integer."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, weights="integer"),
    deepspeed_job(weights="integer"),
    healthy=deepspeed_job(weights="frozen"),
)
