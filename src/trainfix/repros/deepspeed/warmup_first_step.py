"""DeepSpeed's warm-up schedulers over two groups."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, scheduler="WarmupCosineLR"),
    Setup(stage=3, scheduler="WarmupLR", groups="one"),
    Setup(stage=0, scheduler="WarmupLR", groups="one"),
    healthy=Setup(stage=3, scheduler="lambda"),
)
