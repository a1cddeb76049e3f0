"""A group whose parameters are all frozen."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(groups="frozen-first", scheduler="lambda"),
    Setup(stage=1, groups="frozen-middle", precision="bf16-fp32-sum"),
    Setup(stage=3, groups="frozen-last"),
    healthy=Setup(weights="frozen"),
)
