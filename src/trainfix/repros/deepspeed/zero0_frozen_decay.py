"""Half precision without ZeRO, with a frozen layer in a group that has weight decay."""

from trainfix.repros.deepspeed import _fp16
from trainfix.repros.jobs.deepspeed.driver import add_case, reproducer
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import releases

repro = reproducer(
    deepspeed_job(stage=0, precision="bf16", weights="frozen", groups="one"),
    healthy=deepspeed_job(stage=0, weights="frozen", decay=False),
)
add_case(
    repro,
    deepspeed_job(stage=0, precision="bf16", weights="frozen", decay=False),
    healthy=True,
)
if releases("deepspeed", fixed="0.10.0").covers_installed():
    add_case(repro, deepspeed_job(stage=0, weights="frozen", groups="one"))
_fp16.add_case(repro, "FP16_UnfusedOptimizer", deepspeed_job(weights="frozen", groups="one"))
