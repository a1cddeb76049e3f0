"""ZeRO-2 over several micro-batches."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=2),
    Setup(ranks=3, accumulation=5, precision="bf16", clipping=True, weights="conditional"),
    healthy=Setup(stage=1, accumulation=2),
)
