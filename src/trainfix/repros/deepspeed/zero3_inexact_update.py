"""ZeRO-3 with contiguous gradients, on a model that fills more than one bucket."""

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer, releases

IN_FLOAT32 = releases("deepspeed", since="0.4.0")

repro = Reproducer(startup.prepare)
add_named(repro, "two buckets", deepspeed_job(stage=3), when=IN_FLOAT32)
add_named(
    repro, "four, accumulated", deepspeed_job(stage=3, bucket=64, accumulation=2), when=IN_FLOAT32
)
add_named(repro, "one bucket", deepspeed_job(stage=3, bucket=1000), healthy=True, when=IN_FLOAT32)
