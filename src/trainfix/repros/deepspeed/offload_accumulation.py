"""An offloaded optimizer, with its micro-batches driven in several ways."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(offload=True, accumulation=5),
    deepspeed_job(offload=True, accumulation=3, loop="manual", clipping=True),
    deepspeed_job(stage=1, offload=True, accumulation=2, loop="repeated"),
    deepspeed_job(offload=True, accumulation=2, loop="repeated"),
    healthy=deepspeed_job(stage=1, offload=True, accumulation=5),
)
