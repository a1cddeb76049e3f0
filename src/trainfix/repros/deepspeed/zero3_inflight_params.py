"""ZeRO-3 prefetches a layer that is then skipped."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, accumulation=5, weights="conditional"),
    healthy=Setup(stage=3, accumulation=2),
)
