"""ZeRO-1 and ZeRO-2 without contiguous gradients."""

from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(device="cpu", contiguous=False),
    deepspeed_job(device="cpu", stage=1, ranks=3, contiguous=False, precision="bf16"),
    healthy=deepspeed_job(device="cpu", ranks=1, contiguous=False),
)
