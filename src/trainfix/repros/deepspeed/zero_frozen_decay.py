"""ZeRO with a frozen layer in a group that has weight decay."""

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer, releases

FROZEN = deepspeed_job(weights="frozen", groups="one", startup_step=True)
BF16 = FROZEN._replace(stage=1, precision="bf16-fp32-sum")

repro = Reproducer(startup.prepare)
add_named(repro, "ZeRO-2", FROZEN, None)
add_named(
    repro, "ZeRO-3", FROZEN._replace(stage=3), None, when=releases("deepspeed", since="0.6.4")
)
add_named(repro, "BF16_Optimizer", BF16, None, when=releases("deepspeed", since="0.8.3"))
add_named(repro, "nothing is frozen", FROZEN._replace(weights="plain"), None, healthy=True)
