"""The model returns two halves of a tensor, and the loss uses one."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(output="halves", accumulation=2),
    healthy=Setup(accumulation=2),
)
