"""Gradients whose norm is above the limit."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(clipping=True),
    Setup(stage=1, ranks=3, precision="bf16", offload=True, clipping=True),
    healthy=Setup(),
)
