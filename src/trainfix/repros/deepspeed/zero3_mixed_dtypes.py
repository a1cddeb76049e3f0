"""An integer parameter is gathered together with float ones."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=3, weights="integer", ranks=3, loop="repeated"),
    healthy=deepspeed_job(stage=3),
)
