"""bf16 without ZeRO, saved and resumed by a new engine."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=0, precision="bf16", groups="undecayed", resume=True),
    healthy=Setup(precision="bf16", resume=True),
)
