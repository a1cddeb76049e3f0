"""Accumulation with a model that returns, or keeps, more than its loss."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=2, output="tuple"),
    Setup(stage=3, accumulation=3, output="dict"),
    Setup(stage=1, accumulation=2, output="side-loss"),
    Setup(accumulation=2, output="reused-layer", precision="bf16"),
    healthy=Setup(accumulation=3, output="logits"),
)
