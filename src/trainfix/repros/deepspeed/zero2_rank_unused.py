"""Ranks that use different layers of the same size, or the same in another order."""

from trainfix.repros.deepspeed import _waiting
from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(weights="swapped-by-rank", accumulation=2),
    deepspeed_job(stage=1, ranks=3, overlap=True, weights="reordered-by-rank"),
    healthy=deepspeed_job(accumulation=2),
)
_waiting.add_case(repro, stage=2)
