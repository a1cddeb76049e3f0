"""Plain ZeRO-2, with gloo doing the gathers."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=2),
    healthy=Setup(stage=3),
)
