"""Offloaded ZeRO-1 with float32 accumulation, and two backward calls in a row."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=1, offload=True, precision="bf16-fp32-sum", accumulation=2, loop="forwards-first"),
    healthy=Setup(stage=1, offload=True, precision="bf16-fp32-sum", accumulation=2),
)
