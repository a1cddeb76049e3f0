"""The caller divides the loss, as accelerate does for transformers' Trainer."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=2, loop="trainer"),
    healthy=Setup(accumulation=2),
)
