"""ZeRO-3 with a parameter that has no elements."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, weights="zero-size", accumulation=2),
    healthy=Setup(stage=3),
)
