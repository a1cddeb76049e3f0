"""The fp16 optimizer that DeepSpeed puts around its own Adam, here around SGD."""

from trainfix.repros.deepspeed import _fp16
from trainfix.repros.jobs.deepspeed.driver import reproducer
from trainfix.repros.jobs.job import deepspeed_job

repro = reproducer(healthy=deepspeed_job(stage=0))
_fp16.add_case(repro, "FP16_Optimizer", deepspeed_job(decay=False))
