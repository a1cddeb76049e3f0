"""ZeRO-3, and layers that some micro-batches skip on every rank."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, accumulation=2, weights="conditional"),
    Setup(stage=3, accumulation=2, weights="conditional", offload=True, clipping=True),
    Setup(stage=3, accumulation=2, loop="forwards-first"),
    healthy=Setup(stage=3, accumulation=2, offload=True),
)
