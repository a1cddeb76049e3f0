"""WarmupLR inherits its rates from groups that differ."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(scheduler="WarmupLR"),
    healthy=deepspeed_job(scheduler="WarmupLR", groups="one"),
)
