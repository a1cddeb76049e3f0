"""ZeRO-1 with bf16 weights and float32 accumulation."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=1, precision="bf16-fp32-sum"),
    Setup(stage=1, ranks=3, precision="bf16-fp32-sum", accumulation=2),
    healthy=Setup(stage=1, ranks=1, precision="bf16-fp32-sum"),
)
