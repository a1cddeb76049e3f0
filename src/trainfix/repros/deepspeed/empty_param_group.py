"""An empty group, and a scheduler with a setting for each group."""

from trainfix.repros.jobs.deepspeed.driver import add_case, reproducer
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import releases

repro = reproducer(
    deepspeed_job(groups="empty-first", scheduler="lambda"),
    deepspeed_job(stage=3, groups="empty-middle", scheduler="factory"),
    healthy=deepspeed_job(groups="empty-first"),
)
if releases("deepspeed", fixed="0.4.0").covers_installed():  # whose ZeRO runs none of those
    add_case(repro, deepspeed_job(stage=0, groups="empty-first", scheduler="lambda"))
