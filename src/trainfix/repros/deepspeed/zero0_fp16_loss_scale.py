"""fp16 without ZeRO, with a loss scale of 128."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=0, precision="fp16", groups="undecayed", accumulation=2),
    healthy=Setup(stage=3, precision="fp16"),
)
