"""ZeRO-1, with ranks that use different layers of the same size."""

from trainfix.core.gate import releases
from trainfix.repros.deepspeed import _waiting
from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

# Before, a layer that every rank skips meets the bug too.
SPARES_SKIPPED_LAYERS = releases("deepspeed", since="0.4.5").covers_installed()

repro = reproducer(
    deepspeed_job(stage=1, weights="swapped-by-rank"),
    deepspeed_job(
        stage=1, ranks=3, weights="swapped-by-rank", accumulation=2, offload=True, groups="one"
    ),
    healthy=deepspeed_job(stage=1, weights="conditional")
    if SPARES_SKIPPED_LAYERS
    else deepspeed_job(stage=1),
)
_waiting.add_case(repro, stage=1)
