"""ZeRO-3 with an all-frozen group before others."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, groups="frozen-first"),
    Setup(stage=3, groups="frozen-middle", optimizer="adamw", scheduler="lambda", offload=True),
    healthy=Setup(stage=3, groups="frozen-last"),
)
