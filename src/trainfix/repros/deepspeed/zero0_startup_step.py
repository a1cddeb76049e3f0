"""Half precision without ZeRO, with optimizers that a step on zero gradients changes."""

from trainfix.repros.deepspeed import _fp16
from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(
    deepspeed_job(stage=0, precision="bf16"),
    deepspeed_job(stage=0, precision="bf16", optimizer="adamw", decay=False),
    healthy=deepspeed_job(stage=0, precision="bf16", decay=False),
)
_fp16.add_case(repro, "FP16_UnfusedOptimizer", deepspeed_job(optimizer="adamw"))
_fp16.add_case(repro, "FP16_Optimizer", deepspeed_job(optimizer="adamw"))
