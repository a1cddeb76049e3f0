"""A trainable parameter with no elements, inside a partition and past the last."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(ranks=3, weights="zero-size", precision="bf16"),
    deepspeed_job(stage=1, weights="zero-size"),
    deepspeed_job(weights="zero-size", offload=True),
    healthy=deepspeed_job(stage=1),
)
