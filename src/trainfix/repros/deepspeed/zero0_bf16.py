"""bf16 without ZeRO."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=0, precision="bf16", accumulation=2, groups="undecayed"),
    healthy=Setup(stage=0),
)
